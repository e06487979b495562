#!/usr/bin/env bash
# Builds images/<stem>.fatbin and images/<stem>.ptx.gz from src/<stem>.cu.
#
#   build-images.sh [--check] [stem...]
#
# Without stems it takes every source. With --check it changes nothing, and fails unless the images
# equal a fresh build. CUDA_HOME is the toolkit's folder.
set -euo pipefail

# Another compiler gives other bytes, and images from CUDA 13 would need driver 580.
readonly nvcc_version=12.9.86
readonly flags=(
  -std=c++17 -fatbin -fmad=false -Werror all-warnings
  -gencode 'arch=compute_80,code=[sm_80,compute_80]'
  -gencode 'arch=compute_80,code=sm_90'
  -gencode 'arch=compute_80,code=sm_120'
  -Xptxas '-warn-spills,-warn-lmem-usage,-Werror'
  -Xfatbin -compress-all # --compress-mode=size is smaller, but drivers before 550 cannot read it
)

fail() {
  echo "build-images.sh: $*" >&2
  exit 1
}

check=false
if [[ ${1:-} == --check ]]; then
  check=true
  shift
fi

[[ -x ${CUDA_HOME:-}/bin/nvcc ]] || fail "set CUDA_HOME to a CUDA toolkit with nvcc $nvcc_version (see docs/gpu.md)"
tools=$(cd "$CUDA_HOME/bin" && pwd)
[[ $("$tools/nvcc" --version) == *"V$nvcc_version"* ]] || fail "$tools/nvcc is not version $nvcc_version"

cd "$(dirname "$0")"
stems=("$@")
if [[ ${#stems[@]} -eq 0 ]]; then
  mapfile -t stems < <(basename -s .cu src/*.cu)
fi
for image in images/*.fatbin; do
  [[ ! -e $image || -e src/$(basename "$image" .fatbin).cu ]] || fail "$image has no source: delete it"
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for stem in "${stems[@]}"; do
  "$tools/nvcc" "${flags[@]}" "src/$stem.cu" -o "$work/$stem.fatbin"
  "$tools/cuobjdump" -ptx "$work/$stem.fatbin" | sed -n '/^\.version/,$p' >"$work/$stem.ptx"
  if grep -qE '_GLOBAL__N_|_INTERNAL_' "$work/$stem.ptx"; then
    fail "src/$stem.cu has a variable in an anonymous namespace, whose name depends on the checkout's path"
  fi
  if $check; then
    cmp -s "$work/$stem.fatbin" "images/$stem.fatbin" || fail "images/$stem.fatbin is stale: run $0 $stem"
    gzip -dc "images/$stem.ptx.gz" | cmp -s - "$work/$stem.ptx" || fail "images/$stem.ptx.gz is stale: run $0 $stem"
  else
    gzip -9n "$work/$stem.ptx"
    mv "$work/$stem.fatbin" "$work/$stem.ptx.gz" images/
  fi
done
