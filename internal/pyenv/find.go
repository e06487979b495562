package pyenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// FindPython returns the absolute path of the interpreter for a project, without regard to its
// requirements: the one that LOCKSTEP_PYTHON names, else that of the project's .venv, else python3 from PATH.
func FindPython(projectDir string) (string, error) {
	path, _, err := find(projectDir)
	return path, err
}

// find also says how the user chose the interpreter, or "" if they did not.
func find(projectDir string) (path, chosenBy string, err error) {
	if chosen := os.Getenv("LOCKSTEP_PYTHON"); chosen != "" {
		if path, err = executable(chosen); err != nil {
			return "", "", fmt.Errorf("LOCKSTEP_PYTHON must name a Python 3.9 or later, or be unset: %w", err)
		}
		return path, "LOCKSTEP_PYTHON", nil
	}
	// A broken environment is an error: another Python would lack the project's packages.
	inVenv := interpreterOf(filepath.Join(projectDir, ".venv"))
	if _, err := os.Lstat(inVenv); err == nil {
		if path, err = executable(inVenv); err != nil {
			return "", "", fmt.Errorf("the project's .venv is broken: make it again with `%s -m venv --clear .venv`: %w", usualName(), err)
		}
		return path, "the project's .venv", nil
	}
	if path, err = executable(usualName()); err != nil {
		return "", "", fmt.Errorf("rewards and tools need Python 3.9 or later, and there is none: "+
			"put %s on PATH, make a .venv in the project, or set LOCKSTEP_PYTHON to an interpreter", usualName())
	}
	return path, "", nil
}

func usualName() string {
	if runtime.GOOS == "windows" { // where python3 is mostly a link to the Microsoft Store
		return "python"
	}
	return "python3"
}

func interpreterOf(venv string) string {
	if runtime.GOOS == "windows" {
		return filepath.Join(venv, "Scripts", "python.exe")
	}
	return filepath.Join(venv, "bin", "python")
}

func executable(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
