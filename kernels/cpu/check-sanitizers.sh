#!/bin/sh
# Runs the C kernels under AddressSanitizer and UndefinedBehaviorSanitizer: this package's tests on every
# instruction set that the machine has, and the engine's tests of bit equality on the best one.
# The build tag sanitize compiles them so, and confines each op to its operands: see sanitize.go.
# Needs gcc's libasan and libubsan, which Debian installs with it.
set -eu
cd "$(dirname "$0")"

export ASAN_OPTIONS=detect_leaks=0 # ASan does not see the pointers that Go's heap holds
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1

go test -tags sanitize -count 1 -short .
go test -tags sanitize -count 1 -run 'TestAny|TestForestAgrees|TestRecomputed|TestMicroBatches|TestAnUpdateReuses' ../../engine
