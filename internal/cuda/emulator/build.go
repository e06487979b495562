package emulator

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/cpu"

	"lockstep/internal/cuda/emulator/internal/ptx"
)

//go:embed runtime nccl
var sourceFolders embed.FS

// sources maps file names to their text. Compilation starts from mainFile.
type sources map[string]string

const mainFile = "main.cc"

// builder compiles C++ into the cache.
type builder struct {
	cache   cache
	version string
	runtime sources
	slots   chan struct{} // one for each compiler that may run at a time
}

// build returns a stand-in that can run the images. patches replace files of its runtime.
func build(images []image, patches sources) (*Emulator, error) {
	b, err := newBuilder()
	if err != nil {
		return nil, fmt.Errorf("emulator: %w", err)
	}
	e := &Emulator{}
	libraries := make([]string, len(images))
	kernels := make([][]string, len(images))
	failures := make([]error, len(images)+2)
	var group sync.WaitGroup
	group.Go(func() { e.driver, failures[len(images)] = b.driver(patches) })
	group.Go(func() { e.nccl, failures[len(images)+1] = b.nccl() })
	for i, image := range images {
		group.Go(func() { libraries[i], kernels[i], failures[i] = b.module(image) })
	}
	group.Wait()
	if err = errors.Join(failures...); err == nil {
		e.modules, err = b.link(images, libraries)
	}
	if err != nil {
		return nil, fmt.Errorf("emulator: %w", err)
	}
	e.kernels = slices.Sorted(slices.Values(slices.Concat(kernels...)))
	return e, nil
}

func compiler() string { return cmp.Or(os.Getenv("CXX"), "g++") }

func newBuilder() (*builder, error) {
	b := &builder{
		slots: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	version, err := exec.Command(compiler(), "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("running %s: %w; install g++, or name another C++ compiler in CXX", compiler(), err)
	}
	b.version = string(version)
	if b.runtime, err = readSources("runtime"); err != nil {
		return nil, err
	}
	b.cache, err = openCache()
	return b, err
}

func readSources(folder string) (sources, error) {
	entries, err := sourceFolders.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	files := sources{}
	for _, entry := range entries {
		text, err := sourceFolders.ReadFile(folder + "/" + entry.Name())
		if err != nil {
			return nil, err
		}
		files[entry.Name()] = string(text)
	}
	return files, nil
}

// nccl compiles the stand-in for libnccl.
func (b *builder) nccl() (string, error) {
	files, err := readSources("nccl")
	if err != nil {
		return "", err
	}
	files["api.h"] = b.runtime["api.h"]
	files[mainFile] = `#include "nccl.cc"`
	return b.compile(files, "-O0")
}

// driver compiles the runtime as one unit, which lets its hot paths inline across files.
func (b *builder) driver(patches sources) (string, error) {
	files := maps.Clone(b.runtime)
	maps.Copy(files, patches)
	for _, name := range slices.Sorted(maps.Keys(b.runtime)) {
		if strings.HasSuffix(name, ".cc") {
			files[mainFile] += fmt.Sprintf("#include %q\n", name)
		}
	}
	if patches != nil {
		return b.compile(files, "-O0") // it runs one small test
	}
	return b.compile(files, "-O2")
}

func (b *builder) module(i image) (library string, kernels []string, err error) {
	translated, err := ptx.Translate(i.ptx)
	if err == nil {
		files := sources{mainFile: translated.Source, "thread.h": b.runtime["thread.h"], "arithmetic.h": b.runtime["arithmetic.h"]}
		library, err = b.compile(files, "-Og", "-w")
	}
	if err != nil {
		return "", nil, fmt.Errorf("image %s: %w", i.name, err)
	}
	return library, translated.Kernels, nil
}

// compile returns the path of a shared library.
func (b *builder) compile(files sources, flags ...string) (string, error) {
	// PTX's integers wrap, and its multiplications and additions round one by one.
	flags = append(flags, "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden",
		"-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing")
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		flags = append(flags, "-mavx2", "-mfma")
	}
	const library = "library.so"
	b.slots <- struct{}{}
	defer func() { <-b.slots }()
	entry, err := b.cache.entry(fmt.Sprintf("%q %q %q %q", runtime.GOARCH, b.version, flags, files), func(folder string) error {
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644); err != nil {
				return err
			}
		}
		command := exec.Command(compiler(), append(flags, mainFile, "-o", library)...)
		command.Dir = folder
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%.4000s", compiler(), err, output)
		}
		return nil
	})
	return filepath.Join(entry, library), err
}

// link returns a folder in which each image's hash names its library.
func (b *builder) link(images []image, libraries []string) (string, error) {
	links := map[string]string{}
	for i, image := range images {
		links[image.library()] = libraries[i]
	}
	return b.cache.entry(fmt.Sprintf("%q", links), func(folder string) error {
		for name, library := range links {
			if err := os.Symlink(library, filepath.Join(folder, name)); err != nil {
				return err
			}
		}
		return nil
	})
}
