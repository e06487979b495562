package runs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Inspect returns the manifest in dir, with the run's present state as its status. It also knows a live run
// that is not in the user's list, and takes no lock that a run could wait for.
func Inspect(dir string) (Manifest, error) {
	// The lock is read before the manifest too: a run writes its last one and then lets go.
	written := hasWriter(dir)
	m, err := readManifest(dir)
	if written && errors.Is(err, fs.ErrNotExist) {
		return Manifest{Name: filepath.Base(dir), Status: Starting}, nil
	}
	if err != nil || m.Status != Running {
		return m, err
	}
	list, listErr := UserList()
	listed := listErr == nil && wholeID.MatchString(m.ID) && !isCopy(dir, m.ID) && list.alive(m.ID)
	switch {
	case listed && list.stopRequested(m.ID):
		m.Status = Stopping
	case !listed && !written && !hasWriter(dir):
		if m, err = readManifest(dir); m.Status == Running { // unless it has ended meanwhile
			m.Status = Killed
		}
	}
	return m, err
}

// Select returns a function that lists the run folders which names mean at that moment. A name is a run's,
// as [FindListed] takes it, or a folder of runs, such as a project. No name means the user's list and ./runs.
func Select(names []string) (func() []string, error) {
	var folders, parents []string
	for _, name := range names {
		// A project wins over its run of the same name.
		if parent := parentOfRuns(name); parent != "" && !isRunFolder(name) {
			parents = append(parents, parent)
			continue
		}
		folder, err := FindFolder(name)
		if err != nil {
			return nil, err
		}
		folders = append(folders, folder)
	}
	if len(names) == 0 {
		return func() []string { return realPaths(append(listedFolders(), foldersIn(projectRuns, 2)...)) }, nil
	}
	folders = realPaths(folders)
	return func() []string {
		all := slices.Clone(folders)
		for _, parent := range parents {
			all = append(all, realPaths(foldersIn(parent, 2))...)
		}
		slices.Sort(all)
		return slices.Compact(all)
	}, nil
}

// FindFolder returns the folder of the one run that name means, which need not have ended.
func FindFolder(name string) (string, error) {
	if hasWriter(name) && !isRunFolder(name) {
		return name, nil
	}
	folder, err := findFolder(".", name)
	if list, listErr := UserList(); errors.Is(err, ErrNotFound) && listErr == nil {
		all, _ := list.Statuses()
		var s Status
		s, err = slices.DeleteFunc(all, func(s Status) bool { return s.Folder == "" }).match(name)
		folder = s.Folder
	}
	if err == nil {
		_, err = Inspect(folder)
	}
	return folder, err
}

// parentOfRuns returns where the runs of a project lie or will, or dir itself if it holds some, or "".
func parentOfRuns(dir string) string {
	for _, sign := range []string{projectRuns, "config.yml"} {
		if _, err := os.Stat(filepath.Join(dir, sign)); err == nil && dir != "" {
			return filepath.Join(dir, projectRuns)
		}
	}
	if len(foldersIn(dir, 2)) > 0 {
		return dir
	}
	return ""
}

// foldersIn returns the runs down to so many levels below parent. It follows no link out of there.
func foldersIn(parent string, levels int) []string {
	var folders []string
	children, _ := os.ReadDir(parent)
	for _, child := range children {
		switch dir := filepath.Join(parent, child.Name()); {
		case !child.IsDir():
		case isRunFolder(dir) || hasWriter(dir):
			folders = append(folders, dir)
		case levels > 1:
			folders = append(folders, foldersIn(dir, levels-1)...)
		}
	}
	return folders
}

func listedFolders() []string {
	list, err := UserList()
	if err != nil {
		return nil
	}
	var folders []string
	entries, _ := list.entries()
	for _, e := range entries {
		if e.Folder != "" {
			folders = append(folders, e.Folder)
		}
	}
	return folders
}

// realPaths returns one absolute path, without links, for each folder that exists.
func realPaths(folders []string) []string {
	var paths []string
	for _, folder := range folders {
		absolute, absErr := filepath.Abs(folder)
		if path, err := filepath.EvalSymlinks(absolute); absErr == nil && err == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
