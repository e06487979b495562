package kernels_test

import (
	"fmt"

	"lockstep/kernels"
)

// The same code measures memory with the zero Arena, and then lays it out.
func ExampleArena() {
	layOut := func(arena *kernels.Arena) (hidden, logits kernels.Tensor) {
		return arena.Tensor(kernels.BF16, 4, 64), arena.Tensor(kernels.F32, 4, 128)
	}
	var counter kernels.Arena
	layOut(&counter)
	fmt.Println(counter.Used(), "bytes")

	buffer := kernels.Buffer{Addr: 0x1000, Size: counter.Used()} // as from Backend.Alloc
	hidden, logits := layOut(kernels.NewArena(buffer))
	fmt.Printf("hidden at %#x, logits at %#x\n", hidden.Addr, logits.Addr)
	// Output:
	// 2560 bytes
	// hidden at 0x1000, logits at 0x1200
}

// Two completions share the rows of their prompt.
func ExampleForest() {
	prompt := make([]int32, kernels.PageSize)
	forest := kernels.Forest{Segments: []kernels.Segment{
		{Parent: kernels.None, Adapter: kernels.None, Tokens: prompt, Pages: []int32{0}},
		{Parent: 0, Pos: len(prompt), Adapter: kernels.None, Tokens: []int32{7, 8}, Pages: []int32{0, 1}},
		{Parent: 0, Pos: len(prompt), Adapter: kernels.None, Tokens: []int32{9}, Pages: []int32{0, 2}},
	}}
	fmt.Println(forest.Rows(), "rows")
	// Output: 67 rows
}

func ExampleToBF16() {
	fmt.Println(kernels.FromBF16(kernels.ToBF16(3.14159)))
	// Output: 3.140625
}
