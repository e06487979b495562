package emulator

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Emulator is a built stand-in driver.
type Emulator struct {
	driver  string // the library
	nccl    string // the stand-in for libnccl
	modules string // a folder with a library for each image
	kernels []string
	log     string
}

// Use builds whatever is not in the cache yet. Until the test ends, cuda.Open gets the stand-in, in this
// process and in its children. Like t.Setenv, it cannot be called from a parallel test.
func Use(t testing.TB) *Emulator {
	t.Helper()
	e, err := Build()
	if err != nil {
		t.Fatal(err)
	}
	e.use(t)
	return e
}

// Build is Use for a program or a TestMain. It leaves it to the caller to apply Environment.
func Build() (*Emulator, error) {
	images, err := shippedImages()
	if err != nil {
		return nil, err
	}
	return build(images, nil)
}

// Environment returns the NAME=value pairs that make cuda.Open get the stand-in.
func (e *Emulator) Environment() []string {
	return []string{"LOCKSTEP_CUDA_DRIVER=" + e.driver, "LOCKSTEP_EMULATOR_MODULES=" + e.modules, "LOCKSTEP_NCCL=" + e.nccl}
}

// Kernels returns the names of all kernels in the images, sorted.
func (e *Emulator) Kernels() []string { return slices.Clone(e.kernels) }

// Launched returns the kernels that have run to their end since Use, here or in a child process, sorted.
func (e *Emulator) Launched(t testing.TB) []string {
	t.Helper()
	log, err := os.ReadFile(e.log)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(log))))
}

func (e *Emulator) use(t testing.TB) {
	for _, pair := range e.Environment() {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	e.log = filepath.Join(t.TempDir(), "launched")
	t.Setenv("LOCKSTEP_EMULATOR_LOG", e.log)
}
