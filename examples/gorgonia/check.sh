#!/usr/bin/env bash
# Vets and tests the example on the stand-in driver, and then on a real one if the machine has a card or
# LOCKSTEP_TEST_DEVICE is cuda. CUDA_HOME is a CUDA 12 toolkit: gorgonia.org/cu does not compile against 13.
set -euo pipefail

header=$(find -L "${CUDA_HOME:?set it to a CUDA 12 toolkit}" -path '*/include/cuda.h' -print -quit)
stub=$(find -L "$CUDA_HOME" -path '*/stubs/libcuda.so' -print -quit)
if [[ -z $header || -z $stub ]]; then
  echo "$0: $CUDA_HOME lacks include/cuda.h or stubs/libcuda.so: set CUDA_HOME to a CUDA 12 toolkit" >&2
  exit 1
fi
CUDA_HOME=$(realpath "$CUDA_HOME")
CGO_CFLAGS="-O2 -Wno-deprecated-declarations '-I$(realpath "$(dirname "$header")")'"
CGO_LDFLAGS="'-L$(realpath "$(dirname "$stub")")'"
export CUDA_HOME CGO_CFLAGS CGO_LDFLAGS

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$(dirname "$0")"
go vet -tags gorgonia .
go test -tags gorgonia -c -o "$folder/test" .

echo "On the stand-in driver:"
../../internal/cuda/emulator/as-libcuda.sh "$folder/test" -test.v

if [[ ${LOCKSTEP_TEST_DEVICE:-} == cuda ]] || nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null; then
  echo "On the real driver:"
  env -u LOCKSTEP_CUDA_DRIVER "$folder/test" -test.v -test.skip StandIn
else
  echo "Not run on a real driver: there is no NVIDIA GPU."
fi
