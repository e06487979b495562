package store

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lockstep/internal/checkpoint"
	"lockstep/internal/staging"
	"lockstep/lora"
)

// SaveOptions are a client's wishes for a checkpoint.
type SaveOptions struct {
	TTL        time.Duration // 0 keeps it for ever
	Overwrite  bool          // the new checkpoint takes nothing over from the old, so it is private
	Metadata   map[string]string
	Recipients []string // age public keys, for an External checkpoint
}

// SaveState saves an adapter with its optimizer, as a Training checkpoint.
func (s *Store) SaveState(owner string, p Path, state *lora.State, o SaveOptions) (Checkpoint, error) {
	if p.Kind != Training {
		return Checkpoint{}, fmt.Errorf("the path %.450q %w for a training state", p, ErrInvalid)
	}
	if err := checkFinite(state.Weights.Values, state.Moment1, state.Moment2); err != nil {
		return Checkpoint{}, err
	}
	return s.save(owner, p, s.shapeOf(state.Weights), o, state.Write)
}

// SaveWeights saves an adapter alone, as a Sampler or an External checkpoint.
func (s *Store) SaveWeights(owner string, p Path, w *lora.Weights, o SaveOptions) (Checkpoint, error) {
	if p.Kind == Training {
		return Checkpoint{}, fmt.Errorf("the path %.450q %w for weights without an optimizer", p, ErrInvalid)
	}
	if err := checkFinite(w.Values); err != nil {
		return Checkpoint{}, err
	}
	return s.save(owner, p, s.shapeOf(w), o, w.Write)
}

// checkFinite keeps a checkpoint that could never be read from replacing a good one.
func checkFinite(vectors ...[]float32) error {
	for _, values := range vectors {
		if slices.ContainsFunc(values, func(v float32) bool { return !(v >= -math.MaxFloat32 && v <= math.MaxFloat32) }) {
			return fmt.Errorf("an adapter with NaN or infinite values %w: training has diverged, so lower the learning rate", ErrInvalid)
		}
	}
	return nil
}

func (s *Store) shapeOf(w *lora.Weights) Shape {
	shape := Shape{Rank: w.Layout.Config.Rank}
	for _, p := range slices.Concat(s.base.Sites...) {
		switch {
		case !w.Layout.Adapts(p.Name):
		case strings.Contains(p.Name, ".self_attn."):
			shape.Attention = true
		case strings.Contains(p.Name, ".mlp."):
			shape.MLP = true
		default:
			shape.Head = true
		}
	}
	return shape
}

func (s *Store) save(owner string, p Path, shape Shape, o SaveOptions, write func(dir, baseModel string) error) (Checkpoint, error) {
	if err := cmp.Or(p.Check(), checkMetadata(o.Metadata), checkRecipients(p.Kind, o.Recipients)); err != nil {
		return Checkpoint{}, err
	}
	s.mutex.Lock()
	err := s.checkRoom(owner, p, o.Overwrite)
	s.mutex.Unlock()
	if err != nil {
		return Checkpoint{}, err
	}

	c := Checkpoint{Path: p, Owner: s.Alias(owner), Folder: rand.Text(), Shape: shape, Metadata: o.Metadata, Recipients: o.Recipients}
	err = checkpoint.WriteFolder(s.folder(c.Folder), map[string]string{"path": p.String()}, func(folder string) (err error) {
		if err = write(folder, s.base.Name); err == nil {
			c.Size, err = sizeOf(folder)
		}
		return err
	})
	if err != nil {
		return Checkpoint{}, fmt.Errorf("saving %s: %w", p, err)
	}

	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.references[c.Folder]++
	defer s.release(c.Folder)
	// Again, because others went on meanwhile.
	if err := s.checkRoom(owner, p, o.Overwrite); err != nil {
		return Checkpoint{}, err
	}
	c.Time, c.Expires = now(), expiresAfter(o.TTL)
	return c, s.put(c)
}

func sizeOf(folder string) (bytes int64, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return 0, err
		}
		bytes += info.Size()
	}
	return bytes, err
}

// Weights reads the adapter of a checkpoint of any kind.
func (s *Store) Weights(owner string, p Path) (w *lora.Weights, err error) {
	err = s.readFolder(func() (Checkpoint, error) { return s.readable(owner, p) }, func(_ Checkpoint, folder string) (err error) {
		w, err = lora.Read(folder, s.base.Sites)
		return err
	})
	return w, err
}

// State reads the adapter and the optimizer of a Training checkpoint.
func (s *Store) State(owner string, p Path) (state *lora.State, err error) {
	if p.Kind != Training {
		return nil, fmt.Errorf("the path %.450q %w here, since it has no optimizer: load it without one, or give a path from save_state", p, ErrInvalid)
	}
	err = s.readFolder(func() (Checkpoint, error) { return s.readable(owner, p) }, func(_ Checkpoint, folder string) (err error) {
		state, err = lora.ReadState(folder, s.base.Sites)
		return err
	})
	return state, err
}

// readFolder checks the files of the checkpoint that find returns under the lock, and keeps them while read runs.
func (s *Store) readFolder(find func() (Checkpoint, error), read func(c Checkpoint, folder string) error) error {
	s.mutex.Lock()
	c, err := find()
	if err != nil {
		s.mutex.Unlock()
		return err
	}
	s.references[c.Folder]++
	s.mutex.Unlock()
	defer func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.release(c.Folder)
	}()
	if err := checkpoint.CheckFolder(s.folder(c.Folder)); err != nil {
		return fmt.Errorf("the checkpoint %q %w, so use another: in %s/%s, %w", c.Path, ErrDamaged, weightsDir, c.Folder, err)
	}
	return read(c, s.folder(c.Folder))
}

func (s *Store) folder(name string) string { return filepath.Join(s.dir, weightsDir, name) }

// release drops a reference to a folder, and with the last one the folder.
func (s *Store) release(name string) {
	if s.references[name]--; s.references[name] > 0 {
		return
	}
	delete(s.references, name)
	if !s.closed && filepath.IsLocal(name) {
		_ = staging.Remove(s.folder(name)) // or else at the next start
	}
}
