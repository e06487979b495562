package kerneltest_test

import (
	"fmt"
	"log"
	"strings"

	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/kernels/kerneltest"
)

// forgetful is a back end with a fault.
type forgetful struct{ kernels.Backend }

func (forgetful) Zero(kernels.Tensor) {}

func ExampleChecks() {
	device, err := cpu.Open(cpu.Options{Threads: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()

	passes := func(device kernels.Backend, op string) bool {
		for _, check := range kerneltest.Checks(kerneltest.Quick) {
			if strings.HasPrefix(check.Name, op) && check.Run(device) != nil {
				return false
			}
		}
		return true
	}
	fmt.Println("the CPU passes:", passes(device, "Zero"))
	fmt.Println("the faulty one passes:", passes(forgetful{device}, "Zero"))
	// Output:
	// the CPU passes: true
	// the faulty one passes: false
}
