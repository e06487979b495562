//go:build mpi

package mpi_test

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestDeclarationsMatchBothMPIHeaders(t *testing.T) {
	for _, compiler := range []string{"mpicc.openmpi", "mpicc.mpich"} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			program := filepath.Join(t.TempDir(), "check")
			for _, argv := range [][]string{{compiler, "-I.", "-o", program, "testdata/check_abi.c"}, {program}} {
				if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
					t.Fatalf("%s: %v\n%s", argv[0], err, output)
				}
			}
		})
	}
}
