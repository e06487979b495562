//go:build toolkit

package driver

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// compile checks a source against the toolkit's headers and those in the given folders.
func compile(t *testing.T, source string, includes ...string) {
	t.Helper()
	home := os.Getenv("CUDA_HOME")
	if home == "" {
		t.Fatal("set CUDA_HOME to the CUDA toolkit's folder")
	}
	// NVIDIA's installer and conda-forge keep the headers in different places.
	includes = append(includes, filepath.Join(home, "include"), filepath.Join(home, "targets", "x86_64-linux", "include"))
	arguments := []string{"-std=c++17", "-fsyntax-only", source}
	for _, include := range includes {
		arguments = append(arguments, "-I", include)
	}
	if output, err := exec.Command("g++", arguments...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// ncclPackage returns the folder of NVIDIA's own Python package.
func ncclPackage(t *testing.T) string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(os.Getenv("NCCL_VENV"), "lib", "python3*", "site-packages", "nvidia", "nccl"))
	if err != nil || len(found) == 0 {
		t.Fatal("set NCCL_VENV to a virtual environment with nvidia-nccl-cu12 2.19.3")
	}
	return found[0]
}

func TestToolkitDeclarationsMatchNVIDIAs(t *testing.T) {
	compile(t, "testdata/declarations.cc")
	compile(t, "testdata/nccl_declarations.cc", filepath.Join(ncclPackage(t), "include"))
}

// This much of the real library works without a card.
func TestToolkitNCCLLoadsAndMakesIDs(t *testing.T) {
	t.Setenv("NCCL_SOCKET_IFNAME", "lo")
	library, err := LoadNCCL(filepath.Join(ncclPackage(t), "lib", "libnccl.so.2"))
	if err != nil {
		t.Fatal(err)
	}
	defer library.Free()
	first, err := library.NewID()
	if err != nil {
		t.Fatal(err)
	}
	if second, err := library.NewID(); err != nil || second == first {
		t.Errorf("the second ID is %x, %v; the first is %x", second, err, first)
	}
}
