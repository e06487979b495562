package cpu_test

import (
	"fmt"
	"log"

	"lockstep/kernels"
	"lockstep/kernels/cpu"
)

// RMSNorm of one row, in memory that the caller owns.
func ExampleOpen() {
	device, err := cpu.Open(cpu.Options{Threads: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	buffer, err := device.Alloc(1024)
	if err != nil {
		log.Fatal(err)
	}
	arena := kernels.NewArena(buffer)
	dst, x, weight := arena.Tensor(kernels.F32, 1, 8), arena.Tensor(kernels.F32, 1, 8), arena.Tensor(kernels.F32, 1, 8)
	device.Upload(x.Buffer(), kernels.Bytes([]float32{2, -2, 2, -2, 2, -2, 2, -2}))
	device.Upload(weight.Buffer(), kernels.Bytes([]float32{1, 2, 3, 4, 5, 6, 7, 8}))

	var absent kernels.Tensor
	device.AddNorm(dst, absent, x, absent, weight, 1e-6)

	result := make([]float32, 8)
	if err := device.Download(kernels.Bytes(result), dst.Buffer()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f\n", result)
	// Output: [1.00 -2.00 3.00 -4.00 5.00 -6.00 7.00 -8.00]
}
