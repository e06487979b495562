#!/usr/bin/env bash
# Runs a command that was linked with -lcuda on the stand-in driver. CUDA_HOME is the toolkit's folder.
#
#   as-libcuda.sh COMMAND [ARGUMENT...]
#
# It makes a libcuda.so.1 that depends on the stand-in, and itself defines every other call of the toolkit's
# stub library. Those say their name on standard error and return CUDA_ERROR_NOT_SUPPORTED.
set -euo pipefail

if (($# == 0)); then
  echo "usage: $0 COMMAND [ARGUMENT...]" >&2
  exit 2
fi
stub=$(find -L "${CUDA_HOME:?set it to a CUDA 12 toolkit}" -path '*/stubs/libcuda.so' -print -quit)
if [[ -z $stub ]]; then
  echo "$0: $CUDA_HOME has no stubs/libcuda.so: set CUDA_HOME to a CUDA 12 toolkit" >&2
  exit 1
fi
environment=$(go -C "$(dirname "$0")" run ./cmd/emulate)
eval "$environment"

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

calls() {
  nm --dynamic --defined-only "$1" | awk '$3 ~ /^cu[A-Z]/ { print $3 }' | sort
}

cat >"$folder/refusals.c" <<'END'
#include <stdio.h>

static int refuse(const char* call) {
  fprintf(stderr, "the stand-in CUDA driver does not implement %s\n", call);
  return 801;
}

#define REFUSE(call) int call(void) { return refuse(#call); }
END
comm -23 <(calls "$stub") <(calls "$LOCKSTEP_CUDA_DRIVER") | sed 's/.*/REFUSE(&)/' >>"$folder/refusals.c"
"${CC:-gcc}" -shared -fPIC "$folder/refusals.c" -o "$folder/libcuda.so.1" \
  -Wl,-soname,libcuda.so.1 -Wl,--no-as-needed "$LOCKSTEP_CUDA_DRIVER"

LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@"
