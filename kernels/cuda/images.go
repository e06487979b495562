package cuda

// #include "params.h"
import "C"

import (
	"embed"
	"slices"
	"strconv"
	"unsafe"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

//go:embed images/*.fatbin
var imageFiles embed.FS

// These fail to compile unless the kernels and the contract agree.
var (
	_ [C.kPageSize]struct{}   = [kernels.PageSize]struct{}{}
	_ [C.kSpanSize]struct{}   = [kernels.SpanSize]struct{}{}
	_ [C.kMaxParts]struct{}   = [kernels.MaxParts]struct{}{}
	_ [C.kVector]struct{}     = [kernels.Align]struct{}{}
	_ [C.sizeof_Pick]struct{} = [unsafe.Sizeof(kernels.Pick{})]struct{}{}
	_ [C.sizeof_Draw]struct{} = [unsafe.Sizeof(kernels.Draw{})]struct{}{}
)

// entry is a kernel's name and the shape of its blocks.
type entry struct {
	name    string
	threads int
	shared  int // bytes of dynamic shared memory
}

// image is the compiled form of src/<stem>.cu.
type image struct {
	stem    string
	entries []entry
}

func images() []image {
	return []image{
		{"attention", slices.Concat(attentionEntries("attention_prefill", prefillShared),
			attentionEntries("attention_shared", prefillShared),
			attentionEntries("attention_decode", decodeShared), plainEntries(C.kThreads, "attention_fold"))},
		{"attention_backward", append(attentionEntries("attention_queries", queriesShared),
			attentionEntries("attention_keys", keysShared)...)},
		{"experts", slices.Concat(
			matmulEntries("expert_linear_", expertTiles()...), matmulEntries("expert_linear_backward_", largeTile()),
			packedEntries("expert_linear_", expertTiles()...), packedEntries("expert_linear_backward_", largeTile()))},
		{"gather", plainEntries(C.kThreads, "gather", "scatter", "gather_backward")},
		{"linear", append(matmulEntries("linear_", forwardTiles()...),
			matmulEntries("linear_backward_", backwardTiles(kernels.Plain)...)...)},
		{"logprobs", append(plainEntries(C.kVocabularyThreads, "logprobs", "multi_logprobs", "multi_logprobs_backward"),
			entry{"logprobs_backward", C.kThreads, 0})},
		{"lora", []entry{
			{"lora_project", C.kThreads, smallTile().shared()},
			{"lora_fold", C.kThreads, 0},
			{"lora_gradients", C.kThreads, smallTile().shared()},
			{"expert_lora_project", C.kThreads, smallTile().shared()},
			{"expert_lora_gradients", C.kThreads, smallTile().shared()},
		}},
		{"norm", plainEntries(C.kNormThreads, "add_norm", "add_norm_backward")},
		{"optimizer", append(plainEntries(C.kThreads, "zero", "convert", "adamw"), entry{"sum_squares", C.kSumThreads, 0})},
		{"packed", append(packedEntries("linear_", forwardTiles()...),
			packedEntries("linear_backward_", backwardTiles(kernels.NF4)...)...)},
		{"rope", plainEntries(C.kThreads, "rope_store", "rope_backward", "copy_pages")},
		{"route", plainEntries(C.kThreads, "route", "route_backward", "group_slots", "combine", "combine_backward")},
		{"sample", plainEntries(C.kVocabularyThreads, "sample")},
		{"spin", plainEntries(C.kThreads, "spin")},
		{"swiglu", plainEntries(C.kThreads, "swiglu", "swiglu_backward")},
	}
}

func plainEntries(threads int, names ...string) []entry {
	var entries []entry
	for _, name := range names {
		entries = append(entries, entry{name, threads, 0})
	}
	return entries
}

func matmulEntries(prefix string, tiles ...tile) []entry {
	var entries []entry
	for _, t := range tiles {
		entries = append(entries, entry{prefix + t.name, C.kThreads, t.shared()})
	}
	return entries
}

func attentionEntries(name string, shared func(dim int) int) []entry {
	return []entry{{forDim(name, 64), C.kThreads, shared(64)}, {forDim(name, 128), C.kThreads, shared(128)}}
}

// forDim names the version of a kernel for one head size.
func forDim(name string, dim int) string { return name + "_" + strconv.Itoa(dim) }

// loadImages finds every kernel now, so that a driver which loads lazily has no work left for a capture.
func (b *backend) loadImages() error {
	for _, image := range images() {
		fatbin, err := imageFiles.ReadFile("images/" + image.stem + ".fatbin")
		if err != nil {
			return err
		}
		module, err := b.device.Load(fatbin)
		if err != nil {
			return err
		}
		b.modules = append(b.modules, module)
		for _, e := range image.entries {
			if b.kernels[e.name], err = b.device.Kernel(module, e.name, e.threads, e.shared); err != nil {
				return err
			}
		}
	}
	return nil
}

// launch enqueues a kernel, unless the grid is empty. params is its struct from params.h.
func launch[Params any](b *backend, name string, grid driver.Grid, params Params) {
	if b.err != nil || grid[0]*grid[1]*grid[2] == 0 {
		return
	}
	kernel, found := b.kernels[name]
	require(found, "no kernel is named %s", name)
	b.record(b.device.Launch(kernel, grid, unsafe.Pointer(&params), unsafe.Sizeof(params)))
}

// blocks returns a one-dimensional grid. Counts that grow with the batch go in x, because y and z end
// at 65,535.
func blocks(count int) driver.Grid { return driver.Grid{count, 1, 1} }

// rowGrid returns a grid of rows × blocks of a row, in which each thread takes perThread columns.
func rowGrid(rows, cols, perThread int) driver.Grid {
	return driver.Grid{rows, divideUp(cols, perThread*C.kThreads), 1}
}

func divideUp(n, step int) int { return (n + step - 1) / step }
