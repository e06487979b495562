package cuda

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
	"lockstep/kernels/kerneltest"
)

// open returns a back end that is closed when the test ends.
func open(t *testing.T) *backend {
	t.Helper()
	b, err := Open(0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeBackend(t, b) })
	return b.(*backend)
}

// runChecks gives each check a back end of its own, because a failure sticks. It returns their number.
func runChecks(t *testing.T, size kerneltest.Size, prefix string) int {
	count := 0
	for _, check := range kerneltest.Checks(size) {
		if !strings.HasPrefix(check.Name, prefix) {
			continue
		}
		t.Run(check.Name, func(t *testing.T) {
			count++
			if err := check.Run(open(t)); err != nil {
				t.Fatal(err)
			}
		})
	}
	return count
}

func TestEmulated(t *testing.T) {
	stand := emulator.Use(t)
	// On a card this small, small operands reach the large tiles.
	t.Setenv("LOCKSTEP_EMULATOR_PROCESSORS", "1")
	if runChecks(t, kerneltest.Quick, "") < len(kerneltest.Checks(kerneltest.Quick)) {
		return // -run chose only some
	}
	b := open(t)
	b.Spin(1) // is not an op
	if err := b.Sync(); err != nil {
		t.Fatal(err)
	}
	launched := stand.Launched(t)
	for _, name := range stand.Kernels() {
		if !slices.Contains(launched, name) {
			t.Errorf("no check launched %s", name)
		}
	}
}

// The size of the card chooses the matmul's tiles, so this sends the same operands through others.
func TestEmulatedOnALargeCard(t *testing.T) {
	emulator.Use(t)
	t.Setenv("LOCKSTEP_EMULATOR_PROCESSORS", "132")
	runChecks(t, kerneltest.Quick, "Linear")
}

// openGPU is open for a real card.
func openGPU(t *testing.T) *backend {
	t.Helper()
	t.Setenv("LOCKSTEP_CUDA_DRIVER", "")
	b, err := Open(0)
	if errors.Is(err, ErrNoDevice) && os.Getenv("LOCKSTEP_TEST_DEVICE") != "cuda" {
		t.Skipf("needs an NVIDIA GPU: %v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeBackend(t, b) })
	return b.(*backend)
}

func TestOnGPU(t *testing.T) {
	// While this back end is open the driver keeps the context, and the others open quickly.
	info := openGPU(t).Info()
	t.Logf("%s: %s", info.Name, info.Detail)
	runChecks(t, kerneltest.Full, "")
}

func closeBackend(t *testing.T, b kernels.Backend) {
	if err := b.Close(); err != nil {
		t.Error(err)
	}
}
