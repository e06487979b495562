package pyenv

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"lockstep/internal/filelock"
)

// completeMark is written last. An environment cannot be built elsewhere and renamed, because its
// scripts hold its path.
const completeMark = "lockstep-complete"

// Status is what Check finds.
type Status struct {
	Python  string // runs now; while Pending, without the project's packages
	Pending bool   // Prepare would install
	Notice  string // for the user, or ""
}

// An environment is the place in the cache for one interpreter and one list of requirements.
type environment struct {
	dir, base, projectDir string
	entries               []entry
}

// Check reads requirements.txt, and installs nothing. Its error lists every line that does not parse;
// beside that error, the status still names a Python if there is one.
func Check(ctx context.Context, projectDir string) (Status, error) {
	status, _, err := plan(ctx, projectDir)
	return status, err
}

// Prepare returns the interpreter for a project's rewards and tools, after installing its requirements if
// that has not been done. It tells log, which may be nil, when there is something to wait for.
func Prepare(ctx context.Context, projectDir string, log io.Writer) (python string, err error) {
	status, e, err := plan(ctx, projectDir)
	if err != nil {
		return "", err
	}
	if !status.Pending {
		return status.Python, nil
	}
	if log == nil {
		log = io.Discard
	}
	if err := e.build(ctx, log); err != nil {
		return "", err
	}
	return interpreterOf(e.dir), nil
}

func plan(ctx context.Context, projectDir string) (Status, *environment, error) {
	python, chosenBy, findErr := find(projectDir)
	entries, readErr := readRequirements(projectDir)
	status, file := Status{Python: python}, filepath.Join(projectDir, File)
	if err := errors.Join(findErr, readErr); err != nil || entries == nil {
		return status, nil, err
	}
	if chosenBy != "" {
		status.Notice = fmt.Sprintf("%s is not installed for you, because %s is used as it is", file, chosenBy)
		return status, nil, nil
	}
	e, err := locate(ctx, python, projectDir, entries)
	if err != nil {
		return status, nil, err
	}
	if e.complete() {
		return Status{Python: interpreterOf(e.dir)}, e, nil
	}
	status.Pending = true
	status.Notice = file + " is not installed yet: the first run, test or eval does that"
	return status, e, nil
}

func locate(ctx context.Context, python, projectDir string, entries []entry) (*environment, error) {
	// python3 may be a version manager's shim, or a link in another environment.
	const script = `import os, sys
if sys.hexversion < 0x03090000: sys.exit("this is Python " + sys.version.split()[0])
print(os.path.realpath(sys.executable)); print(sys.version_info[:2], sys.platform, os.uname().machine)`
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, python, "-I", "-S", "-c", script)
	cmd.Dir, cmd.Stderr = projectDir, &complaint
	identity, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s must be Python 3.9 or later (%w): %s", python, err, printable(complaint.String()))
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("%s needs a cache folder: %w", File, err)
	}
	key := bytes.Clone(identity)
	for _, e := range entries {
		key = fmt.Appendf(key, "%q %q %t\n", e.text, e.local, e.constraint)
	}
	sum := sha256.Sum256(key)
	base, _, _ := strings.Cut(string(identity), "\n")
	dir := filepath.Join(cache, "lockstep", "environments", fmt.Sprintf("%x", sum[:12]))
	return &environment{dir: dir, base: base, projectDir: projectDir, entries: entries}, nil
}

func (e *environment) complete() bool {
	_, markErr := os.Stat(filepath.Join(e.dir, completeMark))
	_, pythonErr := os.Stat(interpreterOf(e.dir))
	return markErr == nil && pythonErr == nil
}

func (e *environment) build(ctx context.Context, log io.Writer) error {
	lock, err := filelock.Acquire(ctx, e.dir+".lock", func() {
		_, _ = fmt.Fprintf(log, "waiting for another run to install %s\n", File)
	})
	if err != nil {
		return fmt.Errorf("cannot make an environment for %s: %w", File, err)
	}
	defer lock.Close()
	if e.complete() {
		return nil
	}
	if err := os.RemoveAll(e.dir); err != nil {
		return err
	}
	if err := e.install(ctx, lock, log); err != nil {
		return errors.Join(err, os.RemoveAll(e.dir))
	}
	return os.WriteFile(filepath.Join(e.dir, completeMark), nil, 0o666)
}
