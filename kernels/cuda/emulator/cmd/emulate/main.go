// Command emulate builds the stand-in CUDA driver and prints the environment that selects it:
//
//	eval "$(go run ./kernels/cuda/emulator/cmd/emulate)"
//	lockstep doctor --device cuda
package main

import (
	"fmt"
	"os"
	"strings"

	"lockstep/kernels/cuda/emulator"
)

func main() {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, `usage: eval "$(emulate)"`)
		os.Exit(2)
	}
	e, err := emulator.Build()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	for _, pair := range e.Environment() {
		name, value, _ := strings.Cut(pair, "=")
		fmt.Printf("export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
}
