package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/internal/staging"
)

// version changes when an older program would misread a checkpoint.
const version = 1

const (
	headerFile   = "checkpoint.json"
	folderPrefix = "step-"
)

// header is checkpoint.json.
type header[T any] struct {
	Version int `json:"version"`
	Step    int `json:"step,omitempty"`
	State   T   `json:"state"`
}

// Folder returns where the checkpoint of a step lies in dir.
func Folder(dir string, step int) string { return filepath.Join(dir, fmt.Sprint(folderPrefix, step)) }

// Write makes the checkpoint of a step from state, which is stored as JSON, and the files that fill writes.
func Write(dir string, step int, state any, fill func(folder string) error) error {
	return writeAt(Folder(dir, step), step, state, fill)
}

// WriteFolder is Write for a checkpoint that belongs to no step, and that the caller names.
func WriteFolder(folder string, state any, fill func(folder string) error) error {
	return writeAt(folder, 0, state, fill)
}

// CheckFolder says what is wrong with the files that WriteFolder wrote, if anything is.
func CheckFolder(folder string) error {
	_, err := read[any](folder, 0)
	return err
}

func writeAt(folder string, step int, state any, fill func(folder string) error) error {
	if _, err := os.Lstat(folder); err == nil {
		return fmt.Errorf("%s exists, and a checkpoint is never overwritten", folder)
	}
	text, err := jsonfile.Encode(header[any]{Version: version, Step: step, State: state})
	if err != nil {
		return err
	}
	return staging.Folder(folder, func(temporary string) error {
		if err := fill(temporary); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(temporary, headerFile), text, 0o666); err != nil {
			return err
		}
		return writeSums(temporary)
	})
}

// Found is the newest good checkpoint in a folder.
type Found[T any] struct {
	Step    int // 0 if there is none
	State   T
	Damaged []Damage // the newer ones, from the newest
}

// Damage is a checkpoint that cannot be used.
type Damage struct {
	Folder string
	Cause  error
}

var errNewer = errors.New("use the lockstep that wrote it, or a newer one")

// Newest looks in dir, which need not exist, and changes nothing there.
func Newest[T any](dir string) (found Found[T], err error) {
	steps, err := Steps(dir)
	for _, step := range slices.Backward(steps) {
		state, err := read[T](Folder(dir, step), step)
		switch {
		case err == nil:
			found.Step, found.State = step, state
			return found, nil
		case errors.Is(err, errNewer), errors.Is(err, fs.ErrPermission):
			return found, err
		}
		found.Damaged = append(found.Damaged, Damage{Folder(dir, step), err})
	}
	return found, err
}

func read[T any](folder string, step int) (T, error) {
	var h header[T]
	path := filepath.Join(folder, headerFile)
	// The version comes first, because a newer checkpoint need not have this one's files or fields.
	var declared struct {
		Version int `json:"version"`
	}
	if jsonfile.Read(path, &declared) == nil && declared.Version > version {
		return h.State, fmt.Errorf("%s has version %d, but this lockstep reads up to version %d: %w", path, declared.Version, version, errNewer)
	}
	if err := checkSums(folder); err != nil {
		return h.State, err
	}
	if err := jsonfile.Read(path, &h); err != nil {
		return h.State, err
	}
	if h.Step != step {
		return h.State, fmt.Errorf("%s is of step %d", headerFile, h.Step)
	}
	return h.State, nil
}

// Steps returns the steps that have a checkpoint in dir, good or not, in rising order.
func Steps(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var steps []int
	for _, entry := range entries {
		step, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), folderPrefix))
		if err == nil && step > 0 && entry.Name() == Folder("", step) {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps, nil
}

// Prune removes the checkpoints in dir that are neither among so many of the newest nor wanted.
func Prune(dir string, newest int, wanted func(step int) bool) error {
	steps, err := Steps(dir)
	for _, step := range steps[:max(len(steps)-newest, 0)] {
		if !wanted(step) {
			err = errors.Join(err, staging.Remove(Folder(dir, step)))
		}
	}
	return err
}
