//go:build rnow

package pyenv

import (
	"os"
	"path/filepath"
	"testing"
)

func useUV(t *testing.T) {
	t.Helper()
	python := os.Getenv("LOCKSTEP_RNOW_PYTHON")
	uv, err := executable(filepath.Join(filepath.Dir(python), "uv"))
	if python == "" || err != nil {
		t.Fatalf("LOCKSTEP_RNOW_PYTHON must name a Python with uv beside it: %v", err)
	}
	onlyOnPath(t, python, uv)
}

func TestRnowUVInstallsALocalWheel(t *testing.T) {
	useUV(t)
	testInstaller(t, "uv")
}
