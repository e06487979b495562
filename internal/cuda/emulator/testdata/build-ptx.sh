#!/usr/bin/env bash
# Rebuilds the PTX of the fixtures, beside them or in the given folder. CUDA_HOME is the toolkit's folder.
set -euo pipefail

sources=$(dirname "$0")
for stem in faults library programs traffic; do
  "${CUDA_HOME:?set it to a CUDA 12.9 toolkit}/bin/nvcc" -std=c++17 -ptx -arch=compute_80 "$sources/$stem.cu" -o /dev/stdout |
    sed -n '/^\.version/,$p' | gzip -9n >"${1:-$sources}/$stem.ptx.gz"
done
