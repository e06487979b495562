#!/bin/sh
# Runs the C kernels under AddressSanitizer and UndefinedBehaviorSanitizer: this package's tests on every
# instruction set that the machine has, and the engine's tests of bit equality on the best one.
# The build tag sanitize compiles them so, and confines each op to its operands: see sanitize.go.
# Needs gcc's libasan and libubsan, which Debian installs with it.
set -eu
cd "$(dirname "$0")"

# ASan would fetch fresh pages for its records of a large operand at every op. It cannot look for leaks in a Go process.
export ASAN_OPTIONS=clear_shadow_mmap_threshold=1000000000:detect_leaks=0
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1

go test -tags sanitize -count 1 -short .
go test -tags sanitize -count 1 -run 'TestAny|TestForestAgrees|TestRecomputed|TestMicroBatches|TestAnUpdateReuses' ../../engine
