package statedir

import (
	"os"
	"path/filepath"
	"runtime"
)

// Variable names the environment variable that moves the folder.
const Variable = "LOCKSTEP_STATE_DIR"

// Join returns the path of name under $LOCKSTEP_STATE_DIR, or else in the XDG state folder or its like on Windows.
func Join(name string) (string, error) {
	if dir := os.Getenv(Variable); dir != "" {
		return filepath.Join(dir, name), nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "lockstep", name), nil
	}
	if dir := os.Getenv("LocalAppData"); runtime.GOOS == "windows" && dir != "" {
		return filepath.Join(dir, "lockstep", name), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "lockstep", name), err
}
