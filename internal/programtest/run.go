package programtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Run builds the command in a temporary folder, sets *program to its path, and runs the tests.
// It returns the status for TestMain to exit with.
func Run(m *testing.M, program *string) int {
	status, err := buildAndTest(m, program)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return status
}

func buildAndTest(m *testing.M, program *string) (status int, err error) {
	dir, err := os.MkdirTemp("", "lockstep-test-")
	if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	*program = filepath.Join(dir, "lockstep")
	if output, err := exec.Command("go", "build", "-o", *program, "lockstep/cmd/lockstep").CombinedOutput(); err != nil {
		return 1, fmt.Errorf("go build: %w\n%s", err, output)
	}
	return m.Run(), nil
}
