package worker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// FindPython returns the absolute path of the interpreter for a project: the one that LOCKSTEP_PYTHON
// names, else that of the project's .venv, else python3 from PATH.
func FindPython(projectDir string) (string, error) {
	if chosen := os.Getenv("LOCKSTEP_PYTHON"); chosen != "" {
		path, err := executable(chosen)
		if err != nil {
			return "", fmt.Errorf("LOCKSTEP_PYTHON must name a Python 3.9 or later, or be unset: %w", err)
		}
		return path, nil
	}
	// A broken environment is an error: another Python would lack the project's packages.
	inVenv := filepath.Join(projectDir, ".venv", "bin", "python")
	if _, err := os.Lstat(inVenv); err == nil {
		path, err := executable(inVenv)
		if err != nil {
			return "", fmt.Errorf("the project's .venv is broken: make it again with `python3 -m venv --clear .venv`: %w", err)
		}
		return path, nil
	}
	path, err := executable("python3")
	if err != nil {
		return "", errors.New("rewards.py needs Python 3.9 or later, and there is none: " +
			"put python3 on PATH, make a .venv in the project, or set LOCKSTEP_PYTHON to an interpreter")
	}
	return path, nil
}

func executable(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// environment lists later what takes precedence.
func environment(secrets map[string]string) []string {
	// A fixed hash seed gives sets the same order in every worker.
	env := []string{"PYTHONHASHSEED=0", "PYTHONUTF8=1"}
	for name, value := range secrets {
		env = append(env, name+"="+value)
	}
	env = append(env, os.Environ()...)
	return append(env, "PYTHONDONTWRITEBYTECODE=1", "PYTHONUNBUFFERED=1")
}
