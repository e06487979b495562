package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"

	"lockstep"
	"lockstep/kernels/kerneltest"
)

func main() {
	device := flag.String("device", "cuda", "cuda or cpu")
	full := flag.Bool("full", false, "add long sequences and the shapes of real models")
	pattern := flag.String("run", "", "run only the checks whose names match this regular expression")
	skip := flag.Int("skip", 0, "leave out this many checks at the start")
	flag.Parse()

	checks, err := selectChecks(*full, *pattern)
	if err == nil {
		err = run(*device, checks, *skip)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func selectChecks(full bool, pattern string) ([]kerneltest.Check, error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	size := kerneltest.Quick
	if full {
		size = kerneltest.Full
	}
	return slices.DeleteFunc(kerneltest.Checks(size), func(c kerneltest.Check) bool { return !wanted.MatchString(c.Name) }), nil
}

func run(kind string, checks []kerneltest.Check, skip int) error {
	if skip < 0 || skip >= len(checks) {
		return errors.New("no check is selected")
	}
	device, err := lockstep.OpenDevice(lockstep.Options{Device: kind})
	if err != nil {
		return err
	}
	fmt.Printf("%d checks on %s (%s)\n", len(checks)-skip, device.Info().Name, device.Info().Detail)
	failed := 0
	for i := skip; i < len(checks); i++ {
		started := time.Now()
		err := checks[i].Run(device)
		if err == nil {
			fmt.Printf("ok   %s (%.2f s)\n", checks[i].Name, time.Since(started).Seconds())
			continue
		}
		fmt.Printf("FAIL %s: %v\n", checks[i].Name, err)
		failed++
		if device.Sync() != nil && i+1 < len(checks) {
			return errors.Join(fmt.Errorf("the device failed in %s", checks[i].Name), device.Close(), resumeAt(i+1))
		}
	}
	if failed > 0 {
		err = fmt.Errorf("%d of %d checks failed", failed, len(checks)-skip)
	}
	return errors.Join(err, device.Close())
}

// resumeAt runs the remaining checks in a new process, since a fault on a GPU lasts until the process ends.
func resumeAt(next int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	rest := exec.Command(self, append(os.Args[1:], "-skip", strconv.Itoa(next))...)
	rest.Stdout, rest.Stderr = os.Stdout, os.Stderr
	return rest.Run()
}
