//go:build toolkit

package driver

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestToolkitDeclarationsMatchNVIDIAs(t *testing.T) {
	home := os.Getenv("CUDA_HOME")
	if home == "" {
		t.Fatal("set CUDA_HOME to the CUDA toolkit's folder")
	}
	// NVIDIA's installer and conda-forge keep the headers in different places.
	compile := exec.Command("g++", "-std=c++17", "-fsyntax-only",
		"-I", filepath.Join(home, "include"),
		"-I", filepath.Join(home, "targets", "x86_64-linux", "include"),
		"testdata/declarations.cc")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
