package runs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// ErrNotFound marks a name that is no run's. It may still be a model's.
var ErrNotFound = errors.New("no such run")

const adapterConfigFile = "adapter_config.json"

// Result is what an earlier run produced.
type Result struct {
	Folder   string
	Manifest Manifest
	Model    string // the base model: a folder or a hub name
	Adapter  string // a PEFT folder
}

var (
	wholeID  = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	idPrefix = regexp.MustCompile(`^[0-9a-f]{4}[0-9a-f-]*$`)
)

// Find returns the result of the run that name means. That is a run's folder, the name of one under runs/
// in the project, or a run's id, of which four characters or more will do. The folder of one of a run's
// adapters means that run with that adapter. The error is [ErrNotFound] only if name could be something else.
func Find(projectDir, name string) (Result, error) {
	folder, err := findFolder(projectDir, name)
	if errors.Is(err, ErrNotFound) {
		for _, dir := range []string{name, filepath.Join(projectDir, name)} {
			if isAdapter(dir) {
				return findOwner(dir)
			}
		}
	}
	if err != nil {
		return Result{}, err
	}
	return readResult(folder, filepath.Join(folder, AdapterDir))
}

// FindListed is [Find], and also takes the name of any one run in the user's list. That would be too
// eager where name may mean a model.
func FindListed(projectDir, name string) (Result, error) {
	result, err := Find(projectDir, name)
	list, listErr := UserList()
	if !errors.Is(err, ErrNotFound) || listErr != nil {
		return result, err
	}
	all, _ := list.Statuses()
	matches := slices.DeleteFunc(all, func(s Status) bool { return s.Folder == "" || !s.answersTo(name) })
	switch len(matches) {
	case 0:
		return Result{}, err
	case 1:
		return Find(projectDir, matches[0].Folder)
	}
	return Result{}, matches.ambiguous(name)
}

// isAdapter is false for a model's folder that also holds an adapter.
func isAdapter(dir string) bool {
	_, adapterErr := os.Stat(filepath.Join(dir, adapterConfigFile))
	_, modelErr := os.Stat(filepath.Join(dir, "config.json"))
	return dir != "" && adapterErr == nil && modelErr != nil
}

// findOwner returns the run whose final adapter or checkpoint is in dir.
func findOwner(dir string) (Result, error) {
	for _, folder := range []string{filepath.Join(dir, ".."), filepath.Join(dir, "..", "..")} {
		if isRunFolder(folder) {
			return readResult(folder, dir)
		}
	}
	return Result{}, fmt.Errorf("%s is an adapter outside any run: give it as --adapter or model.adapter, "+
		"with its base as the model", dir)
}

func readResult(folder, adapter string) (Result, error) {
	m, err := readManifest(folder)
	if err != nil {
		return Result{}, err
	}
	r := Result{Folder: folder, Manifest: m, Model: m.Model, Adapter: adapter}
	if _, err := os.Stat(r.Adapter); err != nil {
		return Result{}, fmt.Errorf("the run in %s has no final adapter, because it is still running or was killed; "+
			"finish it with `lockstep run --resume`, or name one of its checkpoints in %s", folder, filepath.Join(folder, CheckpointsDir))
	}
	return r, nil
}

// AdapterOf returns the adapter of the run that name means, or else name as an absolute path.
func AdapterOf(projectDir, name string) (string, error) {
	if _, err := os.Stat(filepath.Join(name, adapterConfigFile)); err == nil {
		return filepath.Abs(name)
	}
	switch result, err := Find(projectDir, name); {
	case err == nil:
		name = result.Adapter
	case !errors.Is(err, ErrNotFound):
		return "", err
	}
	return filepath.Abs(name)
}

func findFolder(projectDir, name string) (string, error) {
	if isRunFolder(name) {
		return name, nil
	}
	// A model's folder wins over a run of the same name.
	if _, err := os.Stat(filepath.Join(name, "config.json")); err != nil && name != "" {
		for _, dir := range []string{filepath.Join(projectDir, name), filepath.Join(projectDir, projectRuns, name)} {
			if isRunFolder(dir) {
				return dir, nil
			}
		}
		if idPrefix.MatchString(name) {
			return findByID(projectDir, name)
		}
	}
	return "", notFound(name)
}

func notFound(name string) error {
	return fmt.Errorf("%w: %s has no %s, and is not the name or id of a run; `lockstep status` lists them", ErrNotFound, name, ManifestFile)
}

func findByID(projectDir, prefix string) (string, error) {
	folders := map[string]string{} // by id
	for _, dir := range knownFolders(projectDir) {
		if m, err := readManifest(dir); err == nil && strings.HasPrefix(m.ID, prefix) {
			folders[m.ID] = dir
		}
	}
	if len(folders) > 1 {
		return "", fmt.Errorf("%s starts the ids of %d runs: give more of the id", prefix, len(folders))
	}
	for _, dir := range folders {
		return dir, nil
	}
	if wholeID.MatchString(prefix) {
		return "", fmt.Errorf("no run on this machine has the id %s; for a model trained elsewhere, "+
			"set model.path to its base and model.adapter to its adapter's folder", prefix)
	}
	return "", notFound(prefix)
}

// knownFolders returns those of the user's list, and then the project's, which may have come from elsewhere.
func knownFolders(projectDir string) []string {
	var folders []string
	if list, err := UserList(); err == nil {
		entries, _ := list.entries()
		for _, e := range entries {
			if e.Folder != "" {
				folders = append(folders, e.Folder)
			}
		}
	}
	parent := filepath.Join(projectDir, projectRuns)
	children, _ := os.ReadDir(parent)
	for _, child := range children {
		folders = append(folders, filepath.Join(parent, child.Name()))
	}
	return folders
}

// match returns the run that name means: its id or the start of that, its name, its folder, or that
// folder's name. A live run wins over those that have ended.
func (all Statuses) match(name string) (Status, error) {
	matches := slices.DeleteFunc(slices.Clone(all), func(s Status) bool { return !s.answersTo(name) })
	if slices.ContainsFunc(matches, Status.alive) {
		matches = slices.DeleteFunc(matches, func(s Status) bool { return !s.alive() })
	}
	switch {
	case len(matches) == 0:
		return Status{}, fmt.Errorf("%w: %q is not the id, name or folder of one; `lockstep status` lists them", ErrNotFound, name)
	case len(matches) > 1 && matches[0].alive():
		return Status{}, matches.ambiguous(name)
	}
	return matches[len(matches)-1], nil
}

func (all Statuses) ambiguous(name string) error {
	return fmt.Errorf("%q means %d runs, so give an id:\n%s", name, len(all), strings.TrimSpace(all.String()))
}

func (s Status) answersTo(name string) bool {
	switch {
	case name == s.Name, idPrefix.MatchString(name) && strings.HasPrefix(s.ID, name):
		return true
	case s.Folder == "":
		return false
	}
	folder, folderErr := os.Stat(s.Folder)
	named, namedErr := os.Stat(name)
	return name == filepath.Base(s.Folder) || folderErr == nil && namedErr == nil && os.SameFile(folder, named)
}
