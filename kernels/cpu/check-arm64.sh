#!/bin/sh
# Runs this package's tests on NEON under qemu, and requires each conformance check to give the bits that it
# gives on this machine's AVX2. Arguments go to both test binaries.
# Needs aarch64-linux-gnu-gcc and qemu-aarch64 (Debian: gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-user).
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# checksums SET COMMAND... runs a test binary on one instruction set, and lists each check's checksum.
checksums() {
	name=$1
	shift
	if ! "$@" -test.v -test.short -instructions "$name" >"$scratch/$name.log" 2>&1; then
		grep -Ev '^=== RUN|--- (PASS|SKIP)|: checksum |left out by' "$scratch/$name.log" >&2
		exit 1
	fi
	awk '/^=== RUN/ { check = $3; sub("/[^/]*$", "", check) } /: checksum / { print check, $NF }' \
		"$scratch/$name.log" | sort -u >"$scratch/$name"
}

CGO_ENABLED=1 GOARCH=arm64 CC=aarch64-linux-gnu-gcc \
	go test -c -ldflags '-linkmode external -extldflags -static' -o "$scratch/arm64.test" .
go test -c -o "$scratch/amd64.test" .
checksums neon qemu-aarch64 -cpu neoverse-n1 "$scratch/arm64.test" "$@"
checksums avx2 "$scratch/amd64.test" "$@"
test -s "$scratch/neon"
diff "$scratch/avx2" "$scratch/neon"
echo "NEON passed, with the bits of AVX2 in $(wc -l <"$scratch/neon") checks"
