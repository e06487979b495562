package safetensors

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	format "github.com/nlpodyssey/safetensors"
	"golang.org/x/sys/unix"

	"lockstep/internal/jsonfile"
)

// The names under which Transformers looks for a model's weights, in its order of preference.
const (
	ModelFile = "model.safetensors"
	IndexFile = "model.safetensors.index.json"
)

// Set holds the tensors of one file, or of all shards of a model.
type Set struct {
	tensors  map[string]Tensor
	mappings [][]byte
}

// Open maps the given files. A tensor may be in only one of them.
func Open(paths ...string) (*Set, error) {
	s := &Set{tensors: map[string]Tensor{}}
	for _, path := range paths {
		if err := s.add(path); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// OpenModel maps the weights of the model in dir, sharded or not.
func OpenModel(dir string) (*Set, error) {
	names, err := ModelFiles(dir)
	if err != nil {
		return nil, err
	}
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = filepath.Join(dir, name)
	}
	return Open(paths...)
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
	for _, name := range names {
		if !filepath.IsLocal(name) || strings.Contains(name, "..") || strings.ContainsFunc(name, unicode.IsControl) {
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

// Close unmaps the files.
func (s *Set) Close() error {
	var err error
	for _, mapping := range s.mappings {
		err = errors.Join(err, unix.Munmap(mapping))
	}
	*s = Set{}
	return err
}

func (s *Set) add(path string) error {
	mapping, err := mapFile(path)
	if err != nil {
		return err
	}
	s.mappings = append(s.mappings, mapping)
	if bytes.HasPrefix(mapping, []byte("version https://git-lfs")) {
		return fmt.Errorf("%s is a Git LFS pointer, not the weights: run `git lfs pull` in that repository", path)
	}
	file, err := format.Deserialize(mapping)
	if err != nil {
		return fmt.Errorf("%s is cut short, damaged or quantized (%w): download or save it again", path, err)
	}
	for _, named := range file.Tensors() {
		if other, ok := s.tensors[named.Name]; ok {
			return fmt.Errorf("tensor %q is in both %s and %s", named.Name, other.Path, path)
		}
		view := named.TensorView
		t := Tensor{Path: path, DType: view.DType(), Data: view.Data(), mapping: mapping}
		for _, size := range view.Shape() {
			t.Shape = append(t.Shape, int(size))
		}
		s.tensors[named.Name] = t
	}
	return nil
}

func mapFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	if info.Size() == 0 {
		return nil, fmt.Errorf("%s is empty: download or save it again", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", path, err)
	}
	return mapping, nil
}
