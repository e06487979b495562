#!/usr/bin/env bash
# Writes an archive for each platform, like linux-amd64, and SHA256SUMS, in place of those in DIR. `make dist` calls it.
# Usage: TOOLS=... build.sh DIR VERSION PLATFORM...
# The bytes depend only on the source, VERSION, and the versions of Go, the pinned gcc, tar and gzip.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
out=$1
version=$2
shift 2
if [[ ! $version =~ ^[A-Za-z0-9._+-]+$ ]]; then
  echo "'$version' cannot be part of an archive's name: give one, as in make dist VERSION=v1.0.0" >&2
  exit 2
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# choose_target PLATFORM sets the Go tool's variables, so that none of the user's settings reaches the program.
choose_target() {
  export GOOS=${1%-*} GOARCH=${1#*-} GOAMD64=v1 GOARM64=v8.0 GOFLAGS='-trimpath -buildvcs=false' CGO_ENABLED=0 LC_ALL=C
  unset CGO_CFLAGS CGO_CPPFLAGS CGO_LDFLAGS CPATH C_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH GOEXPERIMENT
  if [ "$GOOS" = linux ]; then
    # Go hashes CC into the program, so it holds no folder.
    CC=$(basename "$TOOLS/gcc-$GOARCH"/bin/*-linux-gnu-gcc)
    export CC CGO_ENABLED=1 PATH="$TOOLS/gcc-$GOARCH/bin:$PATH"
  fi
}

# archive PLATFORM runs in a subshell, to keep its variables.
archive() (
  choose_target "$1"
  name=lockstep-$version-$1
  folder=$scratch/$name
  mkdir -p "$folder/examples"
  go build -ldflags "-s -w -X main.stampedVersion=$version" -o "$folder/" ./cmd/lockstep
  release/licenses.sh >"$folder/THIRD_PARTY_LICENSES"
  cp -R LICENSE README.md CONTRIBUTING.md docs "$folder"
  cp -R examples/slurm "$folder/examples"
  if [ "$CGO_ENABLED" = 0 ]; then
    cp release/NOT_RUN.txt "$folder"
  fi
  tar -c -C "$scratch" --format ustar --sort name --mtime 2000-01-01T00:00Z --owner 0 --group 0 --numeric-owner \
    --mode u=rwX,go=rX "$name" | gzip --no-name >"$out/$name.tar.gz"
)

mkdir -p "$out"
rm -f "$out"/lockstep-*.tar.gz "$out/SHA256SUMS"
for platform in "$@"; do
  archive "$platform"
done
cd "$out"
sha256sum lockstep-*.tar.gz | tee SHA256SUMS
