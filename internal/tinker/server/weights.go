package server

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"lockstep/internal/host"
	"lockstep/internal/tinker/store"
	"lockstep/lora"
)

// weights is a loaded sampler with a count of its holders, so that a request of several calls outlives an unloading.
type weights struct {
	*host.Sampler
	origin  *model // that it was frozen from, if any
	version int    // of the origin at that time

	holders  int
	lastUse  time.Time
	lastUser *session // nil for a caller outside the Tinker API
}

func (m *model) weightsOf(frozen *host.Sampler) *weights {
	return &weights{Sampler: frozen, origin: m, version: m.version}
}

// The methods of weights, and release, keepSaved and unloadSaved, need the mutex held.

func (w *weights) hold(user *session) *weights {
	w.holders++
	w.lastUse, w.lastUser = time.Now(), user
	return w
}

func (w *weights) idle() bool { return w.holders == 1 }

// current reports whether a gradient could still be taken at these weights.
func (w *weights) current() bool {
	return w.origin != nil && w.origin.version == w.version && w.origin.life.Err() == nil
}

func (s *Server) release(w *weights) {
	if w.holders--; w.holders == 0 {
		s.background(w.Close)
	}
}

// keepSaved keeps a checkpoint's weights loaded, in place of those that were used longest ago.
func (s *Server) keepSaved(folder string, w *weights, user *session) {
	w.hold(user)
	if s.closed || s.saved[folder] != nil || (user != nil && user.life.Err() != nil) {
		s.release(w)
		return
	}
	idle := slices.DeleteFunc(slices.Collect(maps.Values(s.saved)), func(other *weights) bool { return !other.idle() })
	slices.SortFunc(idle, func(a, b *weights) int { return a.lastUse.Compare(b.lastUse) })
	surplus := idle[:max(0, len(idle)+1-maxSavedLoaded)]
	s.unloadSaved(func(other *weights) bool { return slices.Contains(surplus, other) })
	s.saved[folder] = w
}

func (s *Server) unloadSaved(unwanted func(*weights) bool) {
	for folder, w := range s.saved {
		if unwanted(w) {
			delete(s.saved, folder)
			s.release(w)
		}
	}
}

// whileLoading runs work that reads or makes an adapter and hands it to the host. Until then its memory is in
// nobody's account, so only one runs at a time, and none may wait for room.
func (s *Server) whileLoading(ctx context.Context, work func() error) error {
	select {
	case s.loading <- struct{}{}:
		defer func() { <-s.loading }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// withState gives what read returns to use, and reads it again after each wait for room.
func (s *Server) withState(ctx context.Context, read func() (*lora.State, error), use func(*lora.State) error) error {
	return s.withRoom(ctx, func() error {
		return s.whileLoading(ctx, func() error {
			state, err := read()
			if err != nil {
				return err
			}
			return use(state)
		})
	})
}

// holdSaved returns a checkpoint's weights for the caller to release, and reads them if they are not loaded.
func (s *Server) holdSaved(ctx context.Context, owner string, checkpoint store.Checkpoint, user *session) (w *weights, err error) {
	if w = s.holdLoaded(checkpoint, user); w != nil {
		return w, nil
	}
	err = s.whileLoading(ctx, func() error {
		if w = s.holdLoaded(checkpoint, user); w != nil { // a crowd of samples reads it once
			return nil
		}
		loaded, err := s.readSampler(owner, checkpoint)
		if err == nil {
			w = &weights{Sampler: loaded}
			s.locked(func() { s.keepSaved(checkpoint.Folder, w.hold(user), user) })
		}
		return err
	})
	return w, err
}

func (s *Server) holdLoaded(checkpoint store.Checkpoint, user *session) *weights {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if w := s.saved[checkpoint.Folder]; w != nil {
		return w.hold(user)
	}
	return nil
}

func (s *Server) readSampler(owner string, checkpoint store.Checkpoint) (*host.Sampler, error) {
	if err := s.checkUnchanged(owner, checkpoint); err != nil {
		return nil, err
	}
	values, err := s.options.Store.Weights(owner, checkpoint.Path)
	if err != nil {
		return nil, err
	}
	if err := s.checkUnchanged(owner, checkpoint); err != nil { // by a save during the read
		return nil, err
	}
	return s.options.Host.NewSampler(values)
}

func (s *Server) checkUnchanged(owner string, checkpoint store.Checkpoint) error {
	now, err := s.options.Store.Checkpoint(owner, checkpoint.Path)
	if err == nil && now.Folder != checkpoint.Folder {
		return refuse(http.StatusNotFound, "%s was replaced after this sampler was made: make a new sampler", checkpoint.Path)
	}
	return err
}

// withRoom repeats work for a while if the host has no room, and unloads what can be read again.
func (s *Server) withRoom(ctx context.Context, work func() error) error {
	deadline := time.Now().Add(roomTimeout)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		if err := work(); !errors.Is(err, host.ErrBusy) || time.Now().After(deadline) {
			return err
		}
		s.locked(func() { s.unloadSaved((*weights).idle) })
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
