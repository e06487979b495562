#!/usr/bin/env bash
# Checks the archives in DIR. Those for Linux are unpacked outside the checkout, and train a tiny model on glibc 2.28's own
# loader and libraries: arm64 under qemu, and x86-64 to the bits of NATIVE, a plain build. `make check-dist` calls it.
# Usage: TOOLS=... check.sh DIR NATIVE
set -euo pipefail
shopt -s inherit_errexit
source=$(realpath "$(dirname "$0")/..")
archives=$(realpath "$1")
native=$(realpath "$2")
oldest_glibc=2.28
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export LOCKSTEP_STATE_DIR=$scratch/state HF_HUB_OFFLINE=1

fail() {
  echo "check-dist: $*" >&2
  exit 1
}

# check_licenses FOLDER goes by the modules that the program itself lists.
check_licenses() {
  local modules module
  test -s "$1/LICENSE" || fail "$1 lacks LICENSE"
  modules=$(go version -m "$1"/lockstep* | awk '$1 == "dep" { print $2, $3 }')
  while read -r module; do
    grep -qF "======== $module: " "$1/THIRD_PARTY_LICENSES" || fail "$1 lacks the licence of $module"
  done <<<"Go $(go env GOVERSION)"$'\n'"$modules"
}

check_linking() {
  local newest
  newest=$(readelf --version-info "$1" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
  printf '%s\n' "$newest" "GLIBC_$oldest_glibc" | sort -VC || fail "$1 needs $newest"
  if readelf --dynamic "$1" | grep -E 'NEEDED|RPATH|RUNPATH' | grep -Ev '\[(lib(c|m|dl|pthread|resolv)|ld-linux[-a-z0-9]*)\.so\.[0-9]\]'; then
    fail "$1 needs more than glibc"
  fi
  echo "$1 needs only glibc, and no symbol newer than $newest"
}

# on_old_glibc ARCH PROGRAM ARGUMENT...
on_old_glibc() {
  local sysroot=("$TOOLS/gcc-$1"/*/sysroot) emulator=()
  [ "$1" = amd64 ] || emulator=(qemu-aarch64 -cpu neoverse-n1)
  "${emulator[@]}" "${sysroot[0]}/lib64/ld-$oldest_glibc.so" --inhibit-cache --library-path "${sysroot[0]}/lib64" "${@:2}"
}

# train PROJECT COMMAND... takes two steps. The random model's replies differ only in length, so that is the reward.
train() {
  local project=$1
  shift
  "$@" init "$project" --template quickstart >/dev/null
  sed -i 's/"rewards": *\[[^]]*\]/"rewards": ["length"]/; s/"metadata": *{/&"max_length": 1, /' "$project/train.jsonl"
  "$@" run "$project" --device cpu --model model --output "$project/run" trainer.max_steps=2 data.eval_file=null data.batch_size=2
  grep -Eq '"grad_norm": *[0.]*[1-9]' "$project/run/metrics.jsonl" || fail "$project had no gradient"
}

check_linux() {
  local arch=${1##*-} weights=run/adapter/adapter_model.safetensors
  check_linking "$1/lockstep"
  if on_old_glibc "$arch" --list "$1/lockstep" | grep '=>' | grep -vF "=> $TOOLS/"; then
    fail "$1 was given a library of this machine"
  fi
  test "lockstep-$(on_old_glibc "$arch" "$1/lockstep" --version | cut -d ' ' -f 3)-linux-$arch" = "${1#./}" || fail "$1 has another version"
  train "$arch" on_old_glibc "$arch" "$1/lockstep"
  if [ "$arch" = amd64 ]; then
    train native "$native"
    cmp "native/$weights" "$arch/$weights"
  fi
}

(cd "$archives" && sha256sum --check --quiet SHA256SUMS)
cd "$scratch"
mkdir model
cp "$source"/internal/fixture/testdata/qwen3/model/* "$source"/model/chat/testdata/chatml/tokenizer*.json model
for archive in "$archives"/*.tar.gz; do
  tar -xzf "$archive"
  folder=./$(basename "$archive" .tar.gz)
  check_licenses "$folder"
  case $folder in
    *-linux-*) check_linux "$folder" ;;
    *) test -s "$folder/NOT_RUN.txt" || fail "$folder is not marked as not run" ;;
  esac
  echo "$folder passed"
done
