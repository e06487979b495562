package main

import (
	"fmt"
	"os"
	"strings"

	"lockstep/internal/cuda/emulator"
)

func main() {
	var err error
	switch {
	case len(os.Args) == 1:
		err = printEnvironment()
	case len(os.Args) == 3 && os.Args[1] == "traffic":
		err = printTraffic(os.Args[2])
	default:
		fmt.Fprintln(os.Stderr, `usage: eval "$(emulate)", or emulate traffic FILE`)
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func printTraffic(path string) error {
	traffic, err := emulator.ReadTraffic(path)
	if err != nil {
		return err
	}
	fmt.Print(traffic)
	return nil
}

func printEnvironment() error {
	e, err := emulator.Build()
	if err != nil {
		return err
	}
	for _, pair := range e.Environment() {
		name, value, _ := strings.Cut(pair, "=")
		fmt.Printf("export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	return nil
}
