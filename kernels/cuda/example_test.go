package cuda_test

import (
	"errors"
	"fmt"
	"log"

	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/kernels/cuda"
)

// A program takes the first card, or the CPU on a machine without one. The calls are the same on both.
func ExampleOpen() {
	device, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoDevice) {
		device, err = cpu.Open(cpu.Options{})
	}
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()

	values := []float32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
	buffer, err := device.Alloc(len(kernels.Bytes(values)))
	if err != nil {
		log.Fatal(err)
	}
	device.Upload(buffer, kernels.Bytes(values))
	device.Zero(kernels.View(buffer, kernels.F32, 2, 8).SliceRows(0, 1))   // on a card, only enqueued
	if err := device.Download(kernels.Bytes(values), buffer); err != nil { // waits
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [0 0 0 0 0 0 0 0 9 10 11 12 13 14 15 16]
}
