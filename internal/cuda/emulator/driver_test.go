package emulator

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"lockstep/internal/cuda/driver"
)

func (c *card) increment(out, in uintptr, count int32) {
	c.t.Helper()
	check(c.t, c.launch(c.kernel("increment", 32, 0), 1, params{out: out, in: in, number: count}))
}

func wantWords(t *testing.T, got []int32, want ...int32) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLaunchMistakesAreRefused(t *testing.T) {
	c := openPrograms(t)
	arguments := struct{ first, second params }{}
	const size = unsafe.Sizeof(arguments.first)
	launch := func(threads int, grid driver.Grid, size uintptr) error {
		return c.Launch(c.kernel("increment", threads, 0), grid, unsafe.Pointer(&arguments), size)
	}
	one := driver.Grid{1, 1, 1}
	wantError(t, launch(32, one, size-4), "INVALID_VALUE", "20 bytes of arguments for 24")
	wantError(t, launch(32, one, 2*size), "48 bytes of arguments for 24")
	wantError(t, launch(160, one, size), "launch bounds (128 threads)")
	wantError(t, launch(0, one, size), "launch bounds")
	wantError(t, launch(32, driver.Grid{1, 0, 1}, size), "empty grid")
	wantError(t, launch(32, driver.Grid{1, 65536, 1}, size), "too large")
	_, err := c.Kernel(c.module, "decrement", 32, 0)
	wantError(t, err, "NOT_FOUND", "decrement")

	check(t, launch(128, driver.Grid{1, 2, 1}, size))
	check(t, c.Sync())
}

func TestSharedMemoryLimits(t *testing.T) {
	c := openPrograms(t)
	const static = 768
	_, err := c.Kernel(c.module, "multiply", 32, 99<<10-static+1)
	wantError(t, err, "dynamic shared memory take a block past")
	c.kernel("multiply", 32, 99<<10-static)
}

// The binding always opts in, so a stand-in that ignores that call plays the program that forgot.
func TestOver48KBNeedsOptingIn(t *testing.T) {
	programs := fixture(t, "programs")
	e, err := build([]image{programs}, patched(t, "launch.cc", "function.max_dynamic_shared = value;", ""))
	check(t, err)
	e.use(t)
	c := open(t, programs)
	check(t, c.launch(c.kernel("increment", 32, 48<<10), 1, params{}))
	wantError(t, c.launch(c.kernel("increment", 32, 48<<10+1), 1, params{}), "opted in to 49152")
}

func TestCopyMistakesAreRefused(t *testing.T) {
	c := openPrograms(t)
	address := c.alloc(4)
	wantError(t, c.Upload(address, c.pin(make([]byte, 17))), "copy out of bounds")
	wantError(t, c.Download(c.pin(make([]byte, 16)), address+1), "copy out of bounds")
	wantError(t, c.Upload(address, make([]byte, 16)), "not within one pinned buffer")
	wantError(t, c.Free(address+4), "offset 4")
	check(t, c.Free(address))
	wantError(t, c.Free(address), "was freed")
	_, err := c.Alloc(5 << 30)
	wantError(t, err, "OUT_OF_MEMORY")
}

func TestFreshMemoryIsNaNAndCostsNothingUntilItIsUsed(t *testing.T) {
	c := openPrograms(t)
	const size = 3 << 30
	address := c.alloc(size / 4)
	if address%256 != 0 {
		t.Errorf("address %#x is not aligned", address)
	}
	c.increment(address+size-8, c.upload(counting(1)), 1)
	wantWords(t, download[int32](c, address+size-12, 3), -1, 1, -1)
}

func TestStreamsAreLazy(t *testing.T) {
	c := openPrograms(t)
	address := c.alloc(1)
	source, target := c.pin([]byte{1, 0, 0, 0}), c.pin(make([]byte, 4))
	check(t, c.Upload(address, source))
	check(t, c.Download(target, address))
	source[0] = 2
	if target[0] != 0 {
		t.Error("a download landed before the wait")
	}
	check(t, c.Sync())
	if target[0] != 2 {
		t.Error("reusing a pinned buffer before the wait went unnoticed")
	}
}

func TestFreeingWhatEnqueuedWorkUses(t *testing.T) {
	t.Run("device", func(t *testing.T) {
		c := openPrograms(t)
		out := c.alloc(1)
		c.increment(out, c.upload(counting(1)), 1)
		check(t, c.Free(out))
		wantError(t, c.Sync(), "kernel increment", "was freed")
	})
	t.Run("pinned", func(t *testing.T) {
		c := openPrograms(t)
		pinned := c.pin(counting(1))
		check(t, c.Upload(c.alloc(1), pinned))
		check(t, c.FreeHost(pinned))
		wantError(t, c.Sync(), "pinned memory was freed")
	})
}

func TestGraphsRunOnlyWhenLaunched(t *testing.T) {
	c := openPrograms(t)
	data := c.upload(counting(2))
	check(t, c.BeginCapture())
	c.increment(data, data, 2)
	c.increment(data, data, 1)
	graph, err := c.EndCapture()
	check(t, err)
	wantWords(t, download[int32](c, data, 2), 0, 1)

	check(t, c.LaunchGraph(graph))
	check(t, c.LaunchGraph(graph))
	check(t, c.FreeGraph(graph))
	wantWords(t, download[int32](c, data, 2), 4, 3)
	wantError(t, c.LaunchGraph(graph), "INVALID_HANDLE")
}

func TestWaitingInvalidatesACapture(t *testing.T) {
	c := openPrograms(t)
	check(t, c.BeginCapture())
	wantError(t, c.Sync(), "STREAM_CAPTURE_UNSUPPORTED")
	_, err := c.EndCapture()
	wantError(t, err, "STREAM_CAPTURE_INVALIDATED")
	check(t, c.Sync())
}

func TestAnImageThatWasNotBuiltIsRefused(t *testing.T) {
	c := openPrograms(t)
	_, err := c.Load([]byte(fixture(t, "programs").ptx + " \x00"))
	wantError(t, err, "INVALID_IMAGE", "stale")
}

func TestLaunchedListsWhatHasRun(t *testing.T) {
	programs := fixture(t, "programs")
	e := useImages(t, programs)
	c := open(t, programs)
	c.increment(0, 0, 0)
	c.increment(0, 0, 0)
	if got := e.Launched(t); len(got) != 0 {
		t.Errorf("before the wait: %v", got)
	}
	check(t, c.Sync())
	if got := e.Launched(t); !slices.Equal(got, []string{"increment"}) {
		t.Errorf("after the wait: %v", got)
	}
}

func TestSettings(t *testing.T) {
	t.Setenv("LOCKSTEP_EMULATOR_CAPABILITY", "120")
	t.Setenv("LOCKSTEP_EMULATOR_PROCESSORS", "7")
	t.Setenv("LOCKSTEP_EMULATOR_VERSION", "12040")
	c := openPrograms(t)
	if !strings.Contains(c.Name, "emulator") || c.Major != 12 || c.Minor != 0 || c.Processors != 7 || c.Version != 12040 {
		t.Errorf("got %+v", c.Device)
	}
	t.Setenv("LOCKSTEP_EMULATOR_ORDER", "backward")
	wantError(t, c.launch(c.kernel("increment", 32, 0), 1, params{}), "LOCKSTEP_EMULATOR_ORDER", "reversed")
	t.Setenv("LOCKSTEP_EMULATOR_DEVICES", "0")
	if _, err := driver.Open(os.Getenv("LOCKSTEP_CUDA_DRIVER"), 0); !errors.Is(err, driver.ErrNoDevice) {
		t.Errorf("without devices: %v", err)
	}
}
