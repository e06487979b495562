package pyenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"lockstep/internal/platform"
)

// reasonLines is how much of an installer's complaint is shown.
const reasonLines = 20

func (e *environment) install(ctx context.Context, lock *os.File, log io.Writer) error {
	python := interpreterOf(e.dir)
	installer := "pip"
	create := []string{e.base, "-I", "-m", "venv", e.dir}
	// -I keeps the project's files from shadowing pip's modules.
	install := []string{python, "-I", "-m", "pip", "install", "--no-input", "--disable-pip-version-check"}
	if uv, err := executable("uv"); err == nil {
		installer = "uv"
		create = []string{uv, "venv", "--no-project", "--python", e.base, e.dir}
		// The workers write no bytecode, so without this each would compile all that it imports.
		install = []string{uv, "pip", "install", "--compile-bytecode", "--python", python}
	}
	_, _ = fmt.Fprintf(log, "installing %s with %s into %s\n", filepath.Join(e.projectDir, File), installer, e.dir)
	if _, reason, err := e.run(ctx, lock, create); err != nil {
		return fmt.Errorf("cannot make an environment for %s; it needs uv, or Python's venv module (%w):%s",
			File, err, quote(reason))
	}
	// The installer reads copies, which lack rnow and are UTF-8. They may hold an index's password.
	wanted, constraints := filepath.Join(e.dir, "wanted.txt"), filepath.Join(e.dir, "constraints.txt")
	if err := errors.Join(os.WriteFile(wanted, e.listing(false), 0o600), os.WriteFile(constraints, e.listing(true), 0o600)); err != nil {
		return err
	}
	install = append(install, "-r", wanted)
	if slices.ContainsFunc(e.entries, func(e entry) bool { return e.constraint }) {
		install = append(install, "-c", constraints)
	}
	if progress, reason, err := e.run(ctx, lock, install); err != nil {
		return fmt.Errorf("%s: %s failed (%w):%s", e.blame(progress, reason), installer, err, quote(reason))
	}
	return errors.Join(os.Remove(wanted), os.Remove(constraints))
}

// listing has entry i on line i+1, or a blank line if that entry is of the other kind.
func (e *environment) listing(constraints bool) []byte {
	text := []byte("\uFEFF") // or pip would assume the locale's encoding
	for _, entry := range e.entries {
		if entry.constraint == constraints {
			text = append(text, entry.text...)
		}
		text = append(text, '\n')
	}
	return text
}

func (e *environment) run(ctx context.Context, lock *os.File, argv []string) (progress, reason string, err error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = e.projectDir, &stdout, &stderr
	cmd.Env = append(os.Environ(), "NO_COLOR=1", "PIP_USER=0")
	// If this process is killed, the installer keeps the lock for as long as it still writes.
	platform.KeepLocked(cmd, lock)
	platform.Detach(cmd)
	cmd.Cancel = func() error { return platform.KillGroup(cmd.Process) }
	cmd.WaitDelay = 2 * time.Second
	if err = cmd.Run(); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if strings.TrimSpace(stderr.String()) == "" {
		return stdout.String(), stdout.String(), err
	}
	return stdout.String(), stderr.String(), err
}

var (
	wordPattern = regexp.MustCompile(nameSyntax)
	linePattern = regexp.MustCompile(`wanted\.txt(?: \(line |:)(\d+)`)
)

// blame names the lines whose packages the installer complains of, else the last that it worked on.
func (e *environment) blame(progress, reason string) string {
	words := wordPattern.FindAllString(normalise(reason), -1)
	var blamed []entry
	for _, entry := range e.entries {
		if slices.Contains(words, entry.name) || entry.installs && entry.name == "" && strings.Contains(reason, filepath.Base(entry.text)) {
			blamed = append(blamed, entry)
		}
	}
	if mentions := linePattern.FindAllStringSubmatch(progress+reason, -1); blamed == nil && mentions != nil {
		if line, _ := strconv.Atoi(mentions[len(mentions)-1][1]); line >= 1 && line <= len(e.entries) {
			blamed = e.entries[line-1 : line]
		}
	}
	if blamed == nil {
		return filepath.Join(e.projectDir, File)
	}
	var lines []string
	for _, entry := range blamed[:min(len(blamed), 3)] {
		lines = append(lines, fmt.Sprintf("%s: cannot install %.80s", entry.position, printable(entry.text)))
	}
	return strings.Join(lines, "; ")
}

// quote indents the end of an installer's output.
func quote(output string) string {
	lines := strings.Split(printable(strings.TrimSpace(output)), "\n")
	return "\n    " + strings.Join(lines[max(0, len(lines)-reasonLines):], "\n    ")
}
