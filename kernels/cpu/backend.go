package cpu

/*
#cgo CFLAGS: -O3
#cgo LDFLAGS: -lm -lpthread
#include "calls.h"

static void run_kernel(kernel* k, struct pool* pool, const void* call) { k(pool, call); }
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"lockstep/kernels"
)

// Options configures a back end. The zero value is the fastest choice.
type Options struct {
	// Threads is the number of threads that run kernels, the caller's included. 0 is runtime.GOMAXPROCS.
	Threads int
	// Instructions is "avx512", "avx2", "neon" or "portable". Empty is the first of those that the processor has.
	Instructions string
}

// ErrInstructions means that the processor lacks the instruction set that Options names.
var ErrInstructions = errors.New("this processor lacks the instruction set")

const maxThreads = 4096

type backend struct {
	info     kernels.Info
	kernels  *C.struct_kernels
	pool     *C.struct_pool     // nil after Close
	mappings map[uintptr][]byte // by the address that Alloc returned
	capture  *graph             // while Capture runs
}

// Open starts the threads of a back end. Close stops them.
func Open(o Options) (kernels.Backend, error) {
	threads := o.Threads
	if threads == 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	if threads < 0 || threads > maxThreads {
		return nil, fmt.Errorf("cpu: %d threads: use 1 to %d, or 0 for all cores", threads, maxThreads)
	}
	set, err := chooseInstructions(o.Instructions)
	if err != nil {
		return nil, err
	}
	free, err := availableMemory()
	if err != nil {
		return nil, fmt.Errorf("cpu: finding the available memory: %w", err)
	}
	pool, err := C.cpu_pool_open(C.int(threads))
	if pool == nil {
		return nil, fmt.Errorf("cpu: starting %d threads: %w", threads, err)
	}
	detail := fmt.Sprintf("%s, %d threads", set.name, threads)
	if threads == 1 {
		detail = set.name + ", 1 thread"
	}
	return instrument(&backend{
		info:     kernels.Info{Kind: "cpu", Name: processorName(), Detail: detail, DType: kernels.F32, Free: free},
		kernels:  set.kernels,
		pool:     pool,
		mappings: map[uintptr][]byte{},
	}), nil
}

type instructionSet struct {
	name    string
	kernels *C.struct_kernels // nil if the processor lacks it
}

func chooseInstructions(name string) (instructionSet, error) {
	for _, set := range []instructionSet{
		{"avx512", C.cpu_avx512_kernels()},
		{"avx2", C.cpu_avx2_kernels()},
		{"neon", C.cpu_neon_kernels()},
		{"portable", C.cpu_portable_kernels()},
	} {
		if set.kernels != nil && (name == "" || name == set.name) {
			return set, nil
		}
		if name == set.name {
			return set, fmt.Errorf("cpu: %w %s: leave the choice empty to get the best one", ErrInstructions, name)
		}
	}
	return instructionSet{}, fmt.Errorf("cpu: unknown instruction set %q: use avx512, avx2, neon or portable", name)
}

func (b *backend) Info() kernels.Info { return b.info }

func (b *backend) Sync() error {
	b.requireEager("Sync")
	return nil
}

func (b *backend) Close() error {
	if b.pool == nil {
		return nil
	}
	C.cpu_pool_close(b.pool)
	b.pool = nil
	return b.unmapAll()
}

// requireEager guards the calls that a graph cannot hold.
func (b *backend) requireEager(call string) {
	if b.pool == nil || b.capture != nil {
		panic("cpu: " + call + " during Capture or after Close")
	}
}

// do runs an op, or records it.
func (b *backend) do(op func()) {
	if b.capture != nil {
		b.capture.ops = append(b.capture.ops, op)
		return
	}
	require(b.pool != nil, "an op after Close")
	op()
}

// run calls a kernel with its operands, which must be the struct that calls.h gives it.
func run[Call any](b *backend, kernel *C.kernel, call Call) {
	C.run_kernel(kernel, b.pool, unsafe.Pointer(&call))
}

type graph struct {
	backend *backend
	ops     []func()
}

func (b *backend) Capture(step func()) (kernels.Graph, error) {
	b.requireEager("Capture")
	g := &graph{backend: b}
	b.capture = g
	defer func() { b.capture = nil }()
	step()
	return g, nil
}

func (g *graph) Launch() {
	for _, op := range g.ops {
		g.backend.do(op)
	}
}

func (g *graph) Free() { g.ops = nil }
