package runs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"lockstep/internal/filelock"
	"lockstep/internal/jsonfile"
	"lockstep/internal/staging"
)

// lockFile is locked by the folder's one writer. The system unlocks it however that process ends.
const lockFile = ".lock"

// lockPatience outlasts the moment that a killed writer takes to go.
const lockPatience = 2 * time.Second

// DefaultFolder returns the folder of a run that names none.
func DefaultFolder(projectDir, name string) string {
	return filepath.Join(projectDir, projectRuns, name)
}

// takeFolder makes this process the one writer of the run's folder. That must be unused, or with resume, a run's.
func (r *Run) takeFolder(ctx context.Context, resume bool) (err error) {
	// Another's folder must not get even a lock file.
	if !isRunFolder(r.Folder) {
		if err := CheckUnused(r.Folder); err != nil {
			return err
		}
	}
	r.made = missing(r.Folder)
	if r.writer, err = lockFolder(ctx, r.Folder); err != nil {
		return err
	}
	if !resume || !isRunFolder(r.Folder) {
		return CheckUnused(r.Folder)
	}
	earlier, err := readManifest(r.Folder)
	if err == nil && !wholeID.MatchString(earlier.ID) {
		err = fmt.Errorf("%s is damaged: %.60q is not a run's id", filepath.Join(r.Folder, ManifestFile), earlier.ID)
	}
	if r.Earlier = &earlier; err == nil && !isCopy(r.Folder, earlier.ID) {
		r.ID = earlier.ID
	}
	return err
}

// isCopy reports whether the user's list has this id for another folder that still holds that run. With one id
// for both, `status` would lose the original and `stop` would end the two.
func isCopy(dir, id string) bool {
	var listed entry
	list, err := UserList()
	if err != nil || jsonfile.Read(list.entryPath(id), &listed) != nil {
		return false
	}
	original, err := readManifest(listed.Folder)
	here, _ := os.Stat(dir)
	there, _ := os.Stat(listed.Folder)
	return err == nil && original.ID == id && !os.SameFile(here, there)
}

func lockFolder(ctx context.Context, dir string) (*os.File, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience,
		fmt.Errorf("another lockstep is writing to %s: wait for it, end it with `lockstep stop`, or name another folder with --output", dir))
	defer cancel()
	path := filepath.Join(dir, lockFile)
	for {
		file, err := filelock.Acquire(ctx, path, func() {})
		if err != nil {
			return nil, err
		}
		// The writer before may have removed the file, and then its lock keeps nobody out.
		locked, err := file.Stat()
		if named, _ := os.Stat(path); err == nil && os.SameFile(locked, named) {
			return file, nil
		}
		if err := errors.Join(err, file.Close(), context.Cause(ctx)); err != nil {
			return nil, err
		}
	}
}

// releaseFolder removes the folder if nothing was written to it.
func (r *Run) releaseFolder() {
	if r.writer == nil {
		return
	}
	_ = os.Remove(r.writer.Name())
	for _, dir := range r.made {
		_ = os.Remove(dir) // only if it is empty
	}
	_ = r.writer.Close()
	r.writer = nil
}

// missing returns dir and its parents, as far as they do not exist.
func missing(dir string) []string {
	var dirs []string
	for dir = filepath.Clean(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); err == nil {
			break
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

// Sweep clears away what a killed writer left half done.
func (r *Run) Sweep() error {
	for _, dir := range []string{".", CheckpointsDir, InputsDir} {
		if err := staging.Sweep(filepath.Join(r.Folder, dir)); err != nil {
			return err
		}
	}
	return nil
}

// Claim gives m the run's id and name, and writes it into the swept folder.
func (r *Run) Claim(m *Manifest) error {
	if err := r.Sweep(); err != nil {
		return err
	}
	m.Version, m.ID, m.Name = folderVersion, r.ID, r.Name
	return r.Write(ManifestFile, m)
}

// CheckUnused returns an error unless dir is missing, or holds no more than a run leaves that is killed as it starts.
func CheckUnused(dir string) error {
	entries, err := os.ReadDir(dir)
	isContent := func(e fs.DirEntry) bool { return e.Name() != lockFile && !staging.IsLeftover(e.Name()) }
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return fmt.Errorf("%s cannot be the output folder: %w", dir, err)
	case isRunFolder(dir):
		return fmt.Errorf("%s holds an earlier run, and nothing is overwritten: go on with it by adding --resume, "+
			"or give this one another --name or --output", dir)
	case slices.ContainsFunc(entries, isContent):
		return fmt.Errorf("%s already holds files that are no run's, and nothing is overwritten: name another folder with --output", dir)
	}
	return nil
}
