package safetensors

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"lockstep/internal/jsonfile"
)

// The names under which Transformers looks for a model's weights, in its order of preference.
const (
	ModelFile = "model.safetensors"
	IndexFile = "model.safetensors.index.json"
)

// maxShards keeps a model within the usual limit on open files.
const maxShards = 1000

// Set holds the tensors of one file, or of all shards of a model.
type Set struct {
	tensors map[string]Tensor
	files   []*file
}

// Open reads the headers of the given files. A tensor may be in only one of them.
func Open(paths ...string) (*Set, error) {
	s := &Set{tensors: map[string]Tensor{}}
	for _, path := range paths {
		if err := s.add(path); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// OpenModel opens the weights of the model in dir, sharded or not.
func OpenModel(dir string) (*Set, error) {
	names, err := ModelFiles(dir)
	if err != nil {
		return nil, err
	}
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = filepath.Join(dir, name)
	}
	s, err := Open(paths...)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("a shard that %s names is missing (%w): download or save the model again", IndexFile, err)
	}
	return s, err
}

// ModelFiles returns the names, relative to dir, of the files that should hold a model's weights.
func ModelFiles(dir string) ([]string, error) {
	if _, err := os.Stat(filepath.Join(dir, ModelFile)); err == nil {
		return []string{ModelFile}, nil
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	path := filepath.Join(dir, IndexFile)
	err := jsonfile.Read(path, &index)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s has neither %s nor %s: weights in other formats (.bin, .gguf) are not read; "+
			"load the model in Transformers and call save_pretrained", dir, ModelFile, IndexFile)
	}
	if err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(names) == 0 {
		return nil, fmt.Errorf("%s: weight_map names no shard", path)
	}
	if len(names) > maxShards {
		return nil, fmt.Errorf("%s names %d shards, and the limit is %d: save the model again in larger ones", path, len(names), maxShards)
	}
	for _, name := range names {
		if !filepath.IsLocal(name) || filepath.Clean(name) == "." || strings.Contains(name, "..") || strings.ContainsFunc(name, unicode.IsControl) {
			return nil, fmt.Errorf("%s: shard %q is not a plain name inside the model's folder", path, name)
		}
	}
	return names, nil
}

// Names returns the names of all tensors, sorted.
func (s *Set) Names() []string { return slices.Sorted(maps.Keys(s.tensors)) }

// Tensor returns the tensor with the given name, if there is one.
func (s *Set) Tensor(name string) (Tensor, bool) {
	t, ok := s.tensors[name]
	return t, ok
}

// Close closes the files.
func (s *Set) Close() error {
	var err error
	for _, f := range s.files {
		err = errors.Join(err, f.Close())
	}
	*s = Set{}
	return err
}

// IsCut reports whether the file at path ends before its header says that it does.
func IsCut(path string) bool {
	s, err := Open(path)
	if err == nil {
		_ = s.Close() // nothing was written
	}
	return errors.Is(err, errCut)
}

func (s *Set) add(path string) error {
	f, err := openFile(path)
	if err != nil {
		return err
	}
	s.files = append(s.files, f)
	spans, err := readHeader(f, f.opened.Size())
	if err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	for _, span := range spans {
		if other, ok := s.tensors[span.name]; ok {
			return fmt.Errorf("tensor %q is in both %s and %s", span.name, other.Path, path)
		}
		s.tensors[span.name] = Tensor{Path: path, DType: span.dtype, Shape: span.shape, file: f, start: span.start, end: span.end}
	}
	return nil
}

// file is an open file that notices when it is written to.
type file struct {
	*os.File
	opened os.FileInfo
}

func openFile(path string) (*file, error) {
	// Before opening, which on a named pipe would wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &file{File: f, opened: info}, nil
}

// readUnchanged fills dst, and fails if the file is no longer the one whose header was read.
func (f *file) readUnchanged(dst []byte, offset int64) error {
	_, readErr := f.ReadAt(dst, offset)
	now, err := f.Stat()
	if err == nil && (now.Size() != f.opened.Size() || !now.ModTime().Equal(f.opened.ModTime())) {
		return fmt.Errorf("%s changed while it was being read: wait until nothing writes to it, and try again", f.Name())
	}
	return cmp.Or(readErr, err)
}
