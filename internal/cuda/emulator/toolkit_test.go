//go:build toolkit

package emulator

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

func home(t *testing.T, variable string) string {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Fatalf("set %s: the toolkit tests need it", variable)
	}
	return os.Getenv(variable)
}

func run(command ...string) (string, error) {
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", command[0], err, output)
	}
	return string(output), nil
}

// compileHost compiles a program that includes the runtime's headers, patched, and NVIDIA's.
func compileHost(t *testing.T, source string, patches sources) (program string, err error) {
	folder := t.TempDir()
	for name, text := range patches {
		check(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	toolkit := home(t, "CUDA_HOME")
	includes, err := filepath.Glob(filepath.Join(toolkit, "targets", "*", "include"))
	check(t, err)
	program = filepath.Join(folder, "program")
	command := []string{compiler(), "-std=c++17", source, "-o", program, "-iquote", folder, "-iquote", "runtime"}
	for _, include := range append(includes, toolkit+"/include", home(t, "CUTLASS_HOME")+"/include") {
		command = append(command, "-isystem", include)
	}
	_, err = run(command...)
	return program, err
}

// wrongLayout exchanges the second and third registers of A, an easy mistake to make twice.
func wrongLayout(t *testing.T) sources {
	return patched(t, "fragments.h", "8 * (i / 2 % 2), 2 * (lane % 4) + i % 2 + 8 * (i / 4)",
		"8 * (i / 4), 2 * (lane % 4) + i % 2 + 8 * (i / 2 % 2)")
}

func TestToolkitLayoutsEqualCuTes(t *testing.T) {
	for want, patches := range map[string]sources{
		"1408 positions, 0 differences\n":   nil,
		"1408 positions, 128 differences\n": wrongLayout(t),
	} {
		program, err := compileHost(t, "testdata/layouts.cc", patches)
		check(t, err)
		if got, err := run(program); got != want {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
}

func TestToolkitDeclarationsEqualCudaHs(t *testing.T) {
	const source = "testdata/declarations.cc"
	_, err := compileHost(t, source, nil)
	check(t, err)
	_, err = compileHost(t, source, patched(t, "api.h", "int size, int device", "size_t size, int device"))
	wantError(t, err, "static assertion failed", "cuDeviceGetName")
	_, err = compileHost(t, source, patched(t, "api.h", "cuMemAlloc_v2", "cuMemAlloc"))
	wantError(t, err, "cuMemAlloc is an old interface")
	_, err = compileHost(t, source, patched(t, "api.h", "716", "715"))
	wantError(t, err, "static assertion failed", "CUDA_ERROR_MISALIGNED_ADDRESS")
}

func TestToolkitFixturesAreUpToDate(t *testing.T) {
	folder := t.TempDir()
	_, err := run("testdata/build-ptx.sh", folder)
	check(t, err)
	committed, err := filepath.Glob("testdata/*.ptx.gz")
	check(t, err)
	for _, path := range committed {
		name := filepath.Base(path)
		fresh, err := readCompressed(filepath.Join(folder, name))
		check(t, err)
		if fresh != fixture(t, strings.TrimSuffix(name, ".ptx.gz")).ptx {
			t.Errorf("%s is stale: run testdata/build-ptx.sh", path)
		}
	}
}

// cutlassError runs a ragged GEMM, and returns the largest error as a share of what fp32 sums may lose.
func cutlassError(t *testing.T, gemm image, kernel string) float64 {
	const m, n, k = 100, 136, 200
	a, b := randomBF16(m*k, 1), randomBF16(k*n, 2)
	c := open(t, gemm)
	p := struct {
		d, a, b uintptr
		m, n, k int32
	}{c.alloc(m * n), c.upload(kernels.Bytes(a)), c.upload(kernels.Bytes(b)), m, n, k}
	check(t, c.Launch(c.kernel(kernel, 128, 0), driver.Grid{(m + 63) / 64, (n + 63) / 64, 1}, unsafe.Pointer(&p), unsafe.Sizeof(p)))
	depthStride, columnStride := n, 1
	if kernel == "column_major_b" {
		depthStride, columnStride = 1, k
	}
	worst := 0.0
	for i, got := range download[float32](c, p.d, m*n) {
		var want, size float64
		for depth := range k {
			term := float64(kernels.FromBF16(a[i/n*k+depth]) * kernels.FromBF16(b[depth*depthStride+i%n*columnStride]))
			want += term
			size += math.Abs(term)
		}
		worst = max(worst, math.Abs(float64(got)-want)/((16+k/16)*0x1p-24*size))
	}
	return worst
}

func TestToolkitCUTLASSMultipliesCorrectly(t *testing.T) {
	path := filepath.Join(t.TempDir(), "gemm.ptx")
	_, err := run(home(t, "CUDA_HOME")+"/bin/nvcc", "-std=c++17", "-ptx", "-arch=compute_80", "-DNDEBUG", "--expt-relaxed-constexpr",
		"-I", home(t, "CUTLASS_HOME")+"/include", "testdata/cutlass_gemm.cu", "-o", path)
	check(t, err)
	ptx, err := os.ReadFile(path)
	check(t, err)
	gemm := textImage("cutlass", string(ptx))
	// At ragged edges CUTLASS reads rows of shared memory that it never wrote, and drops what they give.
	t.Setenv("LOCKSTEP_EMULATOR_ALLOW_UNINITIALISED", "shared")
	for _, kernel := range []string{"row_major_b", "column_major_b"} {
		t.Run(kernel, func(t *testing.T) {
			useImages(t, gemm)
			if got := cutlassError(t, gemm, kernel); !(got <= 1) {
				t.Errorf("the error is %g of the bound", got)
			}
		})
		t.Run(kernel+"/wrong layout", func(t *testing.T) {
			e, err := build([]image{gemm}, wrongLayout(t))
			check(t, err)
			e.use(t)
			if got := cutlassError(t, gemm, kernel); got < 1000 {
				t.Errorf("the error is only %g of the bound", got)
			}
		})
	}
}
