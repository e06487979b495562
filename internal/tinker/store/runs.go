package store

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Session is one start of a client.
type Session struct {
	ID          string            `json:"id"`
	Project     string            `json:"project,omitempty"`
	DisplayName string            `json:"display_name,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Finished    string            `json:"finished,omitempty"` // the client's reason, if it gave one
	Detail      string            `json:"detail,omitempty"`

	// The store sets these.
	Owner   string    `json:"owner"` // an alias
	Created time.Time `json:"created"`
}

// Shape is an adapter's size and targets, in Tinker's terms.
type Shape struct {
	Rank      int  `json:"rank"`
	Attention bool `json:"attention"`
	MLP       bool `json:"mlp"`
	Head      bool `json:"head"`
}

// Run is one adapter's training.
type Run struct {
	ID       string            `json:"id"`
	Session  string            `json:"session,omitempty"`
	Project  string            `json:"project,omitempty"` // only of a run without a session
	Rank     int               `json:"rank"`
	Metadata map[string]string `json:"metadata,omitempty"`

	// The store sets these.
	Owner       string    `json:"owner"` // an alias
	Created     time.Time `json:"created"`
	LastRequest time.Time `json:"last_request"` // after a restart, that of the last save
}

// AddSession records a new session. At the limit, the owner's oldest one is forgotten.
func (s *Store) AddSession(owner string, session Session) error {
	session.Owner, session.Created = s.Alias(owner), now()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if _, found := s.sessions[session.ID]; found {
		return fmt.Errorf("the session %q %w", session.ID, ErrExists)
	}
	if err := s.putSession(session); err != nil {
		return err
	}
	if own := s.sessionsOf(session.Owner); len(own) > s.limits.sessions {
		// One that cannot be removed now is the oldest next time too.
		if oldest := own[len(own)-1]; s.erase(oldest) == nil {
			delete(s.sessions, oldest.ID)
		}
	}
	return nil
}

// UpdateSession lets change set the fields that a client may.
func (s *Store) UpdateSession(owner, id string, change func(*Session)) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	session, err := s.ownSession(owner, id)
	if err != nil {
		return err
	}
	change(&session)
	return s.putSession(session)
}

func (s *Store) putSession(session Session) error {
	err := cmp.Or(checkName("id of a session", session.ID),
		checkMetadata(session.Metadata, session.Project, session.DisplayName),
		checkMetadata(nil, session.Finished, session.Detail)) // on their own, so that any session can finish
	if err != nil {
		return err
	}
	if err := s.write(session); err != nil {
		return err
	}
	s.sessions[session.ID] = session
	return nil
}

// Session returns one of an owner's sessions.
func (s *Store) Session(owner, id string) (Session, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.ownSession(owner, id)
}

func (s *Store) ownSession(owner, id string) (Session, error) {
	if session := s.sessions[id]; session.Owner == s.Alias(owner) {
		return session, nil
	}
	return Session{}, fmt.Errorf("the session %.220q %w", id, ErrNotFound)
}

// Sessions returns an owner's sessions, the newest first.
func (s *Store) Sessions(owner string) []Session {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.sessionsOf(s.Alias(owner))
}

func (s *Store) sessionsOf(alias string) []Session {
	return newestFirst(s.sessions, func(session Session) bool { return session.Owner == alias })
}

// AddRun records a new run. At the limit, the owner's longest unused run without a checkpoint is forgotten.
func (s *Store) AddRun(owner string, r Run) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.addRun(owner, r)
}

func (s *Store) addRun(owner string, r Run) error {
	r.Owner, r.Created = s.Alias(owner), now()
	r.LastRequest = r.Created
	if err := cmp.Or(checkName("id of a run", r.ID), checkMetadata(r.Metadata, r.Session, r.Project)); err != nil {
		return err
	}
	if _, found := s.runs[r.ID]; found {
		return fmt.Errorf("the run %q %w", r.ID, ErrExists)
	}
	if err := s.makeRoomForRun(r.Owner); err != nil {
		return err
	}
	if err := s.write(r); err != nil {
		return err
	}
	s.runs[r.ID] = r
	return nil
}

func (s *Store) makeRoomForRun(alias string) error {
	own := s.runsOf(alias)
	if len(own) < s.limits.runs {
		return nil
	}
	saved := map[string]bool{}
	for path := range s.checkpoints {
		saved[path.Run] = true
	}
	empty := slices.DeleteFunc(own, func(r Run) bool { return saved[r.ID] })
	if len(empty) == 0 {
		return fmt.Errorf("another run %w of %d: delete the checkpoints of an old one", ErrLimit, s.limits.runs)
	}
	oldest := slices.MinFunc(empty, func(a, b Run) int { return a.LastRequest.Compare(b.LastRequest) })
	if err := s.erase(oldest); err != nil {
		return err
	}
	delete(s.runs, oldest.ID)
	return nil
}

// Touch notes a request to a run, without writing to the disk.
func (s *Store) Touch(owner, id string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if _, err := s.ownRun(owner, id); err == nil {
		s.touch(id, now())
	}
}

// SetRank notes that a run has taken on another rank.
func (s *Store) SetRank(owner, id string, rank int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if r, err := s.ownRun(owner, id); err == nil && r.Rank != rank {
		r.Rank = rank
		s.runs[id] = r
		_ = s.write(r) // it is only shown: each checkpoint has its own
	}
}

func (s *Store) touch(id string, at time.Time) {
	if r, found := s.runs[id]; found && at.After(r.LastRequest) {
		r.LastRequest = at
		s.runs[id] = r
	}
}

// Run returns one of an owner's runs.
func (s *Store) Run(owner, id string) (Run, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.ownRun(owner, id)
}

func (s *Store) ownRun(owner, id string) (Run, error) {
	if r := s.runs[id]; r.Owner == s.Alias(owner) {
		return r, nil
	}
	return Run{}, fmt.Errorf("the run %.220q %w", id, ErrNotFound)
}

// Runs returns an owner's runs, the newest first.
func (s *Store) Runs(owner string) []Run {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.runsOf(s.Alias(owner))
}

func (s *Store) runsOf(alias string) []Run {
	return newestFirst(s.runs, func(r Run) bool { return r.Owner == alias })
}

// Project returns the project that a run is in now, or "".
func (s *Store) Project(r Run) string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return cmp.Or(r.Project, s.sessions[r.Session].Project)
}

// Place is where something stands in a list. No two have the same.
type Place struct {
	Time time.Time
	ID   string
}

// Compare orders the newest first.
func (p Place) Compare(other Place) int {
	return cmp.Or(other.Time.Compare(p.Time), cmp.Compare(other.ID, p.ID))
}

// Place returns the session's place in Sessions.
func (s Session) Place() Place { return Place{s.Created, s.ID} }

// Place returns the run's place in Runs.
func (r Run) Place() Place { return Place{r.Created, r.ID} }

func newestFirst[K comparable, V interface{ Place() Place }](all map[K]V, chosen func(V) bool) []V {
	var list []V
	for _, value := range all {
		if chosen(value) {
			list = append(list, value)
		}
	}
	slices.SortFunc(list, func(a, b V) int { return a.Place().Compare(b.Place()) })
	return list
}
