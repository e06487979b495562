package store

import (
	"fmt"
	"time"
)

// expiryInterval is how long the files of an expired checkpoint may stay. It is out of reach at once.
const expiryInterval = time.Minute

// Checkpoint is saved weights.
type Checkpoint struct {
	Path   Path   `json:"path"`
	Owner  string `json:"owner"`  // an alias
	Folder string `json:"folder"` // in weightsDir; what is in a folder never changes, so it can key a cache
	Size   int64  `json:"size"`   // in bytes
	Shape

	Time       time.Time         `json:"time"`
	Expires    time.Time         `json:"expires,omitzero"`
	Public     bool              `json:"public,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Recipients []string          `json:"recipients,omitempty"` // the age keys that downloads are encrypted to
}

// Place returns the checkpoint's place in Checkpoints.
func (c Checkpoint) Place() Place { return Place{c.Time, c.Path.String()} }

func (c Checkpoint) expired() bool { return !c.Expires.IsZero() && !now().Before(c.Expires) }

func expiresAfter(ttl time.Duration) time.Time {
	if ttl == 0 {
		return time.Time{}
	}
	return now().Add(ttl)
}

// Checkpoint returns one of an owner's checkpoints, or a published one.
func (s *Store) Checkpoint(owner string, p Path) (Checkpoint, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.readable(owner, p)
}

func (s *Store) readable(owner string, p Path) (Checkpoint, error) {
	if c := s.checkpoints[p]; c.Public && !c.expired() {
		return c, nil
	}
	return s.ownCheckpoint(owner, p)
}

func (s *Store) ownCheckpoint(owner string, p Path) (Checkpoint, error) {
	if c := s.checkpoints[p]; c.Owner == s.Alias(owner) && !c.expired() {
		return c, nil
	}
	return Checkpoint{}, fmt.Errorf("the checkpoint %.450q %w: it may have expired, or belong to another key", p, ErrNotFound)
}

// Checkpoints returns an owner's checkpoints, the newest first.
func (s *Store) Checkpoints(owner string) []Checkpoint {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.checkpointsOf(s.Alias(owner))
}

func (s *Store) checkpointsOf(alias string) []Checkpoint {
	return newestFirst(s.checkpoints, func(c Checkpoint) bool { return c.Owner == alias && !c.expired() })
}

// Publish lets every owner read a checkpoint, or ends that.
func (s *Store) Publish(owner string, p Path, public bool) error {
	return s.update(owner, p, func(c *Checkpoint) { c.Public = public })
}

// SetTTL lets a checkpoint expire so long from now, or never if ttl is 0.
func (s *Store) SetTTL(owner string, p Path, ttl time.Duration) error {
	return s.update(owner, p, func(c *Checkpoint) { c.Expires = expiresAfter(ttl) })
}

func (s *Store) update(owner string, p Path, change func(*Checkpoint)) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	c, err := s.ownCheckpoint(owner, p)
	if err != nil {
		return err
	}
	change(&c)
	return s.put(c)
}

// Copy gives an owner a checkpoint that it can read as its own, in a new run. The two share their files.
func (s *Store) Copy(owner string, source Path, r Run, ttl time.Duration) (Checkpoint, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	c, err := s.readable(owner, source)
	if err != nil {
		return Checkpoint{}, err
	}
	r.Rank = c.Rank
	if _, err := s.ownRun(owner, r.ID); err != nil { // or else an earlier try got this far
		if err := s.addRun(owner, r); err != nil {
			return Checkpoint{}, err
		}
	}
	c.Path.Run, c.Owner, c.Time, c.Expires, c.Public = r.ID, s.Alias(owner), now(), expiresAfter(ttl), false
	if err := s.checkRoom(owner, c.Path, false); err != nil {
		return Checkpoint{}, err
	}
	return c, s.put(c)
}

// checkRoom says why an owner cannot have a new checkpoint at p, if that is so.
func (s *Store) checkRoom(owner string, p Path, overwrite bool) error {
	if s.closed {
		return errClosed
	}
	if _, err := s.ownRun(owner, p.Run); err != nil {
		return err
	}
	old, found := s.checkpoints[p]
	switch taken := found && !old.expired(); {
	case taken && !overwrite:
		return fmt.Errorf("the checkpoint %q %w: choose another name, or delete or overwrite it", p, ErrExists)
	case !taken && len(s.checkpointsOf(s.Alias(owner))) >= s.limits.checkpoints:
		return fmt.Errorf("another checkpoint %w of %d: delete some, or save them with ttl_seconds", ErrLimit, s.limits.checkpoints)
	}
	return nil
}

// put adds or replaces a checkpoint, whose folder exists.
func (s *Store) put(c Checkpoint) error {
	if err := s.write(c); err != nil {
		return err
	}
	s.references[c.Folder]++
	if old, found := s.checkpoints[c.Path]; found {
		s.release(old.Folder)
	}
	s.checkpoints[c.Path] = c
	s.touch(c.Path.Run, c.Time)
	return nil
}

// Delete removes one of an owner's checkpoints.
func (s *Store) Delete(owner string, p Path) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	c, err := s.ownCheckpoint(owner, p)
	if err != nil {
		return err
	}
	return s.remove(c)
}

func (s *Store) remove(c Checkpoint) error {
	if err := s.erase(c); err != nil {
		return err
	}
	delete(s.checkpoints, c.Path)
	s.release(c.Folder)
	return nil
}

// expire removes the expired checkpoints, now and at intervals until the store is closed.
func (s *Store) expire() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return
	}
	for _, c := range s.checkpoints {
		if c.expired() {
			_ = s.remove(c) // or else the next time
		}
	}
	s.expiry = time.AfterFunc(expiryInterval, s.expire)
}
