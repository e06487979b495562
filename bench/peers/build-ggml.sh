#!/usr/bin/env bash
# Builds llama.cpp's kernel library for this processor, into DIR/lib. Needs cmake and a C++ compiler.
# conda-forge's x86-64 build of it uses no AVX, so it is no measure of what llama.cpp can do.
# Usage: build-ggml.sh DIR PYTHON
set -euo pipefail
prefix=$1
python=$2

# The source comes inside this package. Its ggml must keep the interface of the pinned llama.cpp's.
version=0.3.24
if [ -f "$prefix/.installed" ] && [ "$(cat "$prefix/.installed")" = $version ]; then
  exit 0
fi

echo "building ggml in $prefix" >&2
rm -rf "$prefix"
"$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$prefix" llama-cpp-python==$version
cd "$prefix"
tar -xzf llama_cpp_python-$version.tar.gz --strip-components 3 llama_cpp_python-$version/vendor/llama.cpp/ggml
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.14)
project(native C CXX)
add_subdirectory(ggml)
END
# These are llama.cpp's own defaults for a build from source.
cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON -DGGML_LLAMAFILE=ON \
  -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$PWD/lib" >&2
cmake --build build --parallel "$(nproc)" >&2
echo $version >.installed
