package pyenv

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/datafile"
	"lockstep/internal/project"
)

// File is the name of the file in a project that lists its packages.
const File = "requirements.txt"

// An entry is one logical line of a requirements file.
type entry struct {
	position   string // like "requirements.txt:3"
	text       string
	name       string // the package's, normalised, if the line gives one
	installs   bool   // false for an option
	constraint bool   // from a file included with -c
	local      string // identifies the file or folder that the line refers to, if it does
}

// requirements is requirements.txt with the files that it includes.
type requirements struct {
	dir      string
	entries  []entry
	problems project.Problems
	seen     []fs.FileInfo
}

// Requires reports whether a project's requirements.txt names a package.
func Requires(projectDir, name string) bool {
	entries, _ := readRequirements(projectDir) // Check reports its problems
	return slices.ContainsFunc(entries, func(e entry) bool { return e.name == normalise(name) && !e.constraint })
}

// readRequirements returns no entries if there is no file or it installs nothing.
func readRequirements(projectDir string) ([]entry, error) {
	path := filepath.Join(projectDir, File)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	r := &requirements{dir: projectDir}
	if err := r.read(path, false); err != nil {
		return nil, err
	}
	if err := r.problems.Err(); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(r.entries, func(e entry) bool { return e.installs && !e.constraint }) {
		return nil, nil
	}
	return r.entries, nil
}

func (r *requirements) read(path string, constraint bool) error {
	info, err := os.Stat(path)
	if err != nil || slices.ContainsFunc(r.seen, func(seen fs.FileInfo) bool { return os.SameFile(seen, info) }) {
		return err
	}
	r.seen = append(r.seen, info)
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var pending entry
	for line, err := range datafile.Lines(bytes.NewReader(content), path) {
		if err != nil {
			r.problems.Add("", err)
			continue
		}
		if pending.text == "" {
			pending = entry{position: fmt.Sprintf("%s:%d", path, line.Number), constraint: constraint}
		}
		text, continues := strings.CutSuffix(commentPattern.ReplaceAllString(string(line.Text), ""), `\`)
		if pending.text += text; continues {
			pending.text += " "
			continue
		}
		r.add(pending, filepath.Dir(path))
		pending.text = ""
	}
	r.add(pending, filepath.Dir(path))
	return nil
}

// add takes a line from a file in dir.
func (r *requirements) add(e entry, dir string) {
	var err error
	switch e.text = strings.TrimSpace(e.text); {
	case e.text == "":
	case strings.HasPrefix(e.text, "-"):
		err = r.addOption(e, dir)
	default:
		err = r.addPackage(e, e.text)
	}
	if err != nil {
		r.problems.Add(e.position, errors.New(printable(err.Error())))
	}
}

func (r *requirements) addOption(e entry, dir string) error {
	option, value, err := parseOption(e.text)
	if err != nil {
		return err
	}
	switch isLocal := !isRemote(value); {
	case option == "--editable":
		return r.addPackage(e, value)
	case isLocal && (option == "--requirement" || option == "--constraint"):
		return r.read(resolve(dir, value), e.constraint || option == "--constraint")
	case isLocal && option == "--find-links":
		// The installer reads a copy of the line from another folder.
		if e.local, err = filepath.Abs(resolve(dir, value)); err != nil {
			return err
		}
		e.text = option + " " + fileURL(e.local)
	}
	e.installs = option == "--requirement"
	r.entries = append(r.entries, e)
	return nil
}

func (r *requirements) addPackage(e entry, text string) error {
	name, path, err := parsePackage(text)
	if err == nil && path != "" {
		e.local, err = identify(resolve(r.dir, path))
	}
	if err == nil && name != "rnow" {
		e.name, e.installs = name, true
		r.entries = append(r.entries, e)
	}
	return err
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// identify returns a text that changes with a local archive, or with a source folder's description.
func identify(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(path); err != nil {
		return "", err
	}
	sum := sha256.New()
	for _, name := range []string{"", "pyproject.toml", "setup.py", "setup.cfg"} {
		if file, err := os.Open(filepath.Join(path, name)); err == nil {
			_, _ = io.Copy(sum, file) // a folder adds nothing
			_ = file.Close()
		}
	}
	return fmt.Sprintf("%s %x", path, sum.Sum(nil)), nil
}
