// Command emulate builds the stand-in CUDA driver and prints the environment that selects it:
//
//	eval "$(go run ./internal/cuda/emulator/cmd/emulate)"
//	lockstep doctor --device cuda
//
// With the arguments "traffic FILE", it prints the counts that LOCKSTEP_EMULATOR_TRAFFIC sent to that file.
package main
