package hub

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"lockstep/internal/filelock"
	"lockstep/internal/safetensors"
	"lockstep/internal/staging"
)

// cache is one repository's part of the standard cache. For a model, it is:
//
//	models--owner--name/blobs/<etag>               contents, shared between revisions
//	models--owner--name/snapshots/<commit>/<file>  links to blobs
//	models--owner--name/refs/main                  the commit last seen
//	models--owner--name/.no_exist/<commit>/<file>  files that the commit does not have
//	.locks/models--owner--name/<etag>.lock
type cache struct {
	dir, locks string
}

// newCache takes the kind of the repository: "models" or "datasets".
func newCache(root, kind, name string) cache {
	folder := kind + "--" + strings.ReplaceAll(name, "/", "--")
	return cache{dir: filepath.Join(root, folder), locks: filepath.Join(root, ".locks", folder)}
}

func (c cache) blob(etag string) string { return filepath.Join(c.dir, "blobs", etag) }

func (c cache) snapshot(commit string) string { return filepath.Join(c.dir, "snapshots", commit) }

func (c cache) currentCommit() string {
	content, _ := os.ReadFile(filepath.Join(c.dir, "refs", "main")) // absent until the first download
	return strings.TrimSpace(string(content))
}

// current returns the folder of the cached revision, and whether it has what is needed.
func (c cache) current(skipWeights bool) (dir string, usable bool) {
	commit := c.currentCommit()
	dir = c.snapshot(commit)
	if !idPattern.MatchString(commit) || !isFile(filepath.Join(dir, configFile)) || lostBlob(dir) {
		return "", false
	}
	return dir, hasWeights(dir) || skipWeights && isFile(filepath.Join(dir, tokenizerFile))
}

// setCurrent writes only on a change, so that a complete cache may be read-only.
func (c cache) setCurrent(commit string) error {
	if c.currentCommit() == commit {
		return nil
	}
	refs := filepath.Join(c.dir, "refs")
	if err := os.MkdirAll(refs, 0o777); err != nil {
		return err
	}
	return staging.Folder(refs, func(temporary string) error {
		return os.WriteFile(filepath.Join(temporary, "main"), []byte(commit), 0o666)
	})
}

func (c cache) absenceMark(commit, name string) string {
	return filepath.Join(c.dir, ".no_exist", commit, name)
}

func (c cache) knownAbsent(commit, name string) bool { return isFile(c.absenceMark(commit, name)) }

// markAbsent only saves a later request, so it may fail.
func (c cache) markAbsent(commit, name string) {
	path := c.absenceMark(commit, name)
	if os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		_ = os.WriteFile(path, nil, 0o666)
	}
}

// link makes a blob appear at path. The caller holds the blob's lock.
func (c cache) link(path, etag string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), c.blob(etag))
	if err != nil {
		return err
	}
	_ = os.Remove(path) // a link whose blob was deleted
	if os.Symlink(target, path) != nil {
		// huggingface_hub does the same on a file system without links.
		return os.Rename(c.blob(etag), path)
	}
	return nil
}

// lock waits until no other process, ours or Python's, works on a blob. Closing the file unlocks it.
func (c cache) lock(ctx context.Context, etag string, onWait func()) (*os.File, error) {
	// On a file system without locks, the checksum still guards the result.
	return filelock.Acquire(ctx, filepath.Join(c.locks, etag+".lock"), onWait)
}

func hasWeights(dir string) bool {
	names, err := safetensors.ModelFiles(dir)
	for _, name := range names {
		if !isCached(filepath.Join(dir, name)) {
			return false
		}
	}
	return err == nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
