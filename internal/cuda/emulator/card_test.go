package emulator

import (
	"os"
	"strings"
	"testing"
	"unsafe"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

var orders = []string{"forward", "reversed", "shuffled"}

// params is the Params of every fixture.
type params struct {
	out, in uintptr
	number  int32
}

// card drives the stand-in through the binding that the back end uses.
type card struct {
	*driver.Device
	t      testing.TB
	module driver.Module
}

// textImage makes an image of PTX, which the driver takes as it does a fatbin.
func textImage(name, ptx string) image { return image{name: name, bytes: []byte(ptx), ptx: ptx} }

func fixture(t testing.TB, stem string) image {
	t.Helper()
	ptx, err := readCompressed("testdata/" + stem + ".ptx.gz")
	check(t, err)
	return textImage(stem, ptx)
}

func useImages(t testing.TB, images ...image) *Emulator {
	t.Helper()
	e, err := build(images, nil)
	check(t, err)
	e.use(t)
	return e
}

// open gives the test a fresh context, with the image loaded.
func open(t testing.TB, i image) *card {
	t.Helper()
	device, err := driver.Open(os.Getenv("LOCKSTEP_CUDA_DRIVER"), 0)
	check(t, err)
	t.Cleanup(func() { check(t, device.Close()) })
	module, err := device.Load([]byte(i.ptx + "\x00"))
	check(t, err)
	return &card{Device: device, t: t, module: module}
}

func (c *card) alloc(words int) uintptr {
	c.t.Helper()
	address, err := c.Alloc(4 * words)
	check(c.t, err)
	return address
}

func (c *card) pin(bytes []byte) []byte {
	c.t.Helper()
	pinned, err := c.AllocHost(len(bytes))
	check(c.t, err)
	copy(pinned, bytes)
	return pinned
}

func (c *card) upload(bytes []byte) uintptr {
	c.t.Helper()
	address, err := c.Alloc(len(bytes))
	check(c.t, err)
	check(c.t, c.Upload(address, c.pin(bytes)))
	return address
}

func download[T kernels.Element](c *card, address uintptr, count int) []T {
	c.t.Helper()
	values := make([]T, count)
	pinned := c.pin(kernels.Bytes(values))
	check(c.t, c.Download(pinned, address))
	check(c.t, c.Sync())
	copy(kernels.Bytes(values), pinned)
	return values
}

func (c *card) kernel(name string, threads, shared int) driver.Kernel {
	c.t.Helper()
	kernel, err := c.Kernel(c.module, name, threads, shared)
	check(c.t, err)
	return kernel
}

func (c *card) launch(k driver.Kernel, blocks int, p params) error {
	return c.Launch(k, driver.Grid{blocks, 1, 1}, unsafe.Pointer(&p), unsafe.Sizeof(p))
}

// counting returns the bytes of the words 0 to n-1.
func counting(n int) []byte {
	words := make([]int32, n)
	for i := range words {
		words[i] = int32(i)
	}
	return kernels.Bytes(words)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// patched returns one file of the runtime with a fault planted in it.
func patched(t testing.TB, name, old, replacement string) sources {
	t.Helper()
	text, err := sourceFolders.ReadFile("runtime/" + name)
	check(t, err)
	if !strings.Contains(string(text), old) {
		t.Fatalf("%s no longer has %q", name, old)
	}
	return sources{name: strings.Replace(string(text), old, replacement, 1)}
}
