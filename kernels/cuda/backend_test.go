package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
)

func alloc(t *testing.T, b *backend, size int) kernels.Buffer {
	t.Helper()
	buffer, err := b.Alloc(size)
	if err != nil {
		t.Fatal(err)
	}
	return buffer
}

func blank(t *testing.T, b *backend, dtype kernels.DType, rows, cols int) kernels.Tensor {
	t.Helper()
	return kernels.View(alloc(t, b, rows*cols*dtype.Size()), dtype, rows, cols)
}

func download(t *testing.T, b *backend, src kernels.Buffer) []byte {
	t.Helper()
	dst := make([]byte, src.Size)
	if err := b.Download(dst, src); err != nil {
		t.Fatal(err)
	}
	return dst
}

func requirePanic(t *testing.T, want string, call func()) {
	t.Helper()
	defer func() {
		t.Helper()
		if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "cuda: ") || !strings.Contains(got, want) {
			t.Errorf("panic is %q, want one with %q", got, want)
		}
	}()
	call()
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	emulator.Use(t)
	for _, c := range []struct {
		name, variable, value string
		ordinal               int
		want                  string
		noDevice              bool
	}{
		{"no driver", "LOCKSTEP_CUDA_DRIVER", filepath.Join(t.TempDir(), "absent.so"), 0, "absent.so", true},
		{"no card", "LOCKSTEP_EMULATOR_DEVICES", "0", 0, "no card", true},
		{"not a driver", "LOCKSTEP_CUDA_DRIVER", "libc.so.6", 0, "has no cuDriverGetVersion", false},
		{"old driver", "LOCKSTEP_EMULATOR_VERSION", "11080", 0, "CUDA 11.8, and 12.0 is needed", false},
		{"old card", "LOCKSTEP_EMULATOR_CAPABILITY", "75", 0, "7.5, and 8.0 is needed", false},
		{"no such card", "LOCKSTEP_EMULATOR_DEVICES", "2", 2, "no GPU 2: choose one from 0 to 1", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv(c.variable, c.value)
			_, err := Open(c.ordinal)
			if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, ErrNoDevice) != c.noDevice {
				t.Errorf("error is %v, want one with %q that is ErrNoDevice: %v", err, c.want, c.noDevice)
			}
		})
	}
}

func TestEveryKernelInTheImagesIsLoaded(t *testing.T) {
	want := emulator.Use(t).Kernels()
	var got []string
	for name := range open(t).kernels {
		got = append(got, name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("loaded %v, and the images have %v", got, want)
	}
}

func TestBlocksFitEveryCard(t *testing.T) {
	const smallestLimit = 99 << 10 // compute capabilities 8.6, 8.9 and 12.0
	for _, image := range images() {
		for _, e := range image.entries {
			if e.shared > smallestLimit {
				t.Errorf("%s takes %d bytes of shared memory", e.name, e.shared)
			}
		}
	}
}

// The stand-in copies only when the stream is waited for, so staging memory that was reused too early
// would show in the result.
func TestUploadsOutrunTheStagingMemory(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	want := make([]byte, 2*stagingBytes+12345)
	if _, err := rand.NewChaCha8([32]byte{}).Read(want); err != nil {
		t.Fatal(err)
	}
	buffer := alloc(t, b, len(want))
	host := make([]byte, len(want))
	for done, size := 0, 1; done < len(want); done, size = done+size, size*3 {
		size = min(size, len(want)-done)
		copy(host, want[done:done+size])
		b.Upload(buffer.Slice(done, size), host[:size])
	}
	clear(host)
	if !bytes.Equal(download(t, b, buffer), want) {
		t.Error("the download differs from the uploads")
	}
}

func TestUploadDoesNotWait(t *testing.T) {
	stand := emulator.Use(t)
	b := open(t)
	x := blank(t, b, kernels.F32, 1, 8)
	p := newPlan(t, b, smallLimits())
	b.Zero(x)
	b.Upload(x.Buffer(), []byte{1})
	p.Load(decodeForest(3))
	if launched := stand.Launched(t); len(launched) > 0 {
		t.Errorf("%v ran before anything had to wait", launched)
	}
	if got := download(t, b, x.Buffer()); !bytes.Equal(got[:2], []byte{1, 0}) {
		t.Errorf("the tensor starts with %v", got[:2])
	}
}

func TestFailedAllocDoesNotStick(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	if _, err := b.Alloc(2 * b.Info().Free); err == nil || !strings.Contains(err.Error(), "OUT_OF_MEMORY") {
		t.Errorf("error is %v", err)
	}
	b.Free(alloc(t, b, 0))
	if err := b.Sync(); err != nil {
		t.Error(err)
	}
}

func TestFirstFailureSticks(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	x := blank(t, b, kernels.F32, 1, 8)
	beyond := x
	beyond.Cols = 4096
	b.Zero(beyond)
	first := b.Sync()
	if first == nil {
		t.Fatal("a write past the end of a buffer is not reported")
	}
	b.Zero(x)
	b.Upload(x.Buffer(), []byte{1})
	_, allocErr := b.Alloc(8)
	_, captureErr := b.Capture(func() { b.Zero(x) })
	for _, err := range []error{b.Sync(), b.Download(make([]byte, 1), x.Buffer()), allocErr, captureErr} {
		if !errors.Is(err, first) {
			t.Errorf("error is %v, want %v", err, first)
		}
	}
}

func TestCallsAfterCloseDoNothing(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	x := blank(t, b, kernels.F32, 1, 8)
	g, err := b.Capture(func() { b.Zero(x) })
	if err != nil {
		t.Fatal(err)
	}
	g.Launch()
	closeBackend(t, b)
	b.Zero(x)
	g.Launch()
	g.Free()
	b.Free(x.Buffer())
	if err := b.Sync(); !errors.Is(err, errClosed) {
		t.Errorf("error is %v", err)
	}
}

func TestStreamSurvivesAPanicInCapture(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	x := blank(t, b, kernels.F32, 1, 8)
	requirePanic(t, "Upload during Capture", func() {
		_, err := b.Capture(func() { b.Upload(x.Buffer(), []byte{1}) })
		t.Errorf("Capture returned, with error %v", err)
	})
	b.Zero(x)
	if got := download(t, b, x.Buffer()); !bytes.Equal(got, make([]byte, len(got))) {
		t.Errorf("the tensor is %v", got)
	}
}

func TestShapeMistakesPanic(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	x := blank(t, b, kernels.BF16, 2, 64)
	table := kernels.Matrix{Buf: x.Buffer(), Rows: 2, Cols: 64}
	p := newPlan(t, b, smallLimits())
	f := decodeForest(0, 0)
	f.Segments[1].Tokens[0] = 2
	p.Load(f)
	for want, call := range map[string]func(){
		"must be 2×128 bf16":      func() { b.SwiGLU(x, x, kernels.Gate{}) },
		"must start at multiples": func() { b.SwiGLU(x.SliceCols(4, 32), x, kernels.Gate{}) },
		"must have a multiple":    func() { b.SwiGLU(x.SliceCols(0, 4), x.SliceCols(0, 8), kernels.Gate{}) },
		"must be dense":           func() { b.Zero(x.SliceCols(0, 8)) },
		"token 2 is beyond":       func() { b.Embed(x, table, p) },
		"plan is missing":         func() { b.Embed(x, table, nil) },
		"to a buffer of 256":      func() { b.Upload(x.Buffer(), make([]byte, 257)) },
	} {
		requirePanic(t, want, call)
	}
}
