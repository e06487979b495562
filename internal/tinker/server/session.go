package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"lockstep/internal/access"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
)

// session is one client process, and all that it has made.
type session struct {
	id, owner string
	life      context.Context
	end       context.CancelCauseFunc
	implicit  bool // it holds an owner's samples that name no sampler

	lastSeen  time.Time
	models    map[string]*model
	samplers  map[string]*sampler
	futures   map[string]*future
	saves     int  // of checkpoints, that are not finished; the session does not end before them
	finishing bool // the client is done, and only those keep the session alive
}

// session returns the owner's session that an id of any kind belongs to, and counts that as a sign of
// life. The caller holds the mutex.
func (s *Server) session(owner, id string) (*session, error) {
	id, _, _ = strings.Cut(id, ":")
	found := s.sessions[id]
	if found == nil || found.owner != owner {
		return nil, s.errNoSession(id)
	}
	found.lastSeen = time.Now()
	return found, nil
}

func (s *Server) errNoSession(id string) error {
	return refuse(http.StatusNotFound, "there is no session %.80q: it was finished, it was silent for %v, or the server has restarted. "+
		"Make a new client, and go on from a saved state", id, s.limits.SessionTimeout)
}

// openSession needs the mutex held.
func (s *Server) openSession(owner string) (*session, error) {
	if s.closed {
		return nil, errShutdown
	}
	if len(s.sessions) >= s.limits.Sessions {
		return nil, s.throttle("the server has its limit of %d sessions", s.limits.Sessions)
	}
	opened := &session{
		id: strings.ToLower(rand.Text()), owner: owner, lastSeen: time.Now(),
		models: map[string]*model{}, samplers: map[string]*sampler{}, futures: map[string]*future{},
	}
	opened.life, opened.end = context.WithCancelCause(access.WithOwner(context.Background(), owner))
	s.sessions[opened.id] = opened
	return opened, nil
}

// implicitSession needs the mutex held.
func (s *Server) implicitSession(owner string) (*session, error) {
	for _, candidate := range s.sessions {
		if candidate.implicit && candidate.owner == owner {
			return s.session(owner, candidate.id)
		}
	}
	opened, err := s.openSession(owner)
	if err == nil {
		opened.implicit = true
	}
	return opened, err
}

func (s *Server) createSession(r request, body wire.CreateSessionRequest) (any, error) {
	var opened *session
	var err error
	if s.locked(func() { opened, err = s.openSession(r.owner) }); err != nil {
		return nil, err
	}
	record := store.Session{ID: opened.id, Project: body.Project, DisplayName: body.DisplayName, Metadata: asText(body.Metadata)}
	if err := s.options.Store.AddSession(r.owner, record); err != nil {
		s.locked(func() { s.endSession(opened, err) })
		return nil, err
	}
	return wire.Session{SessionID: opened.id}, nil
}

// asText writes values as JSON unless they are text, because clients send any kind and read back only text.
func asText(metadata map[string]any) map[string]string {
	if metadata == nil {
		return nil
	}
	texts := make(map[string]string, len(metadata))
	for key, value := range metadata {
		text, isText := value.(string)
		if !isText {
			encoded, _ := json.Marshal(value) // it came from JSON
			text = string(encoded)
		}
		texts[key] = text
	}
	return texts
}

func (s *Server) heartbeat(r request, body wire.Session) (any, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if _, err := s.session(r.owner, body.SessionID); err != nil {
		return nil, refuse(http.StatusGone, "%v", err) // which stops the SDK's heartbeat
	}
	return struct{}{}, nil
}

// finishSession succeeds for an unknown session too, because a retry cannot know that the first try arrived.
func (s *Server) finishSession(r request, body wire.FinishRequest) (any, error) {
	var finished *session
	s.locked(func() {
		if finished, _ = s.session(r.owner, r.PathValue("id")); finished != nil {
			finished.finishing = true
			s.endIfFinished(finished)
		}
	})
	if finished == nil || finished.implicit {
		return struct{}{}, nil
	}
	return struct{}{}, s.options.Store.UpdateSession(r.owner, finished.id, func(record *store.Session) {
		record.Finished, record.Detail = finishedAs(body.Reason), fmt.Sprintf("%.*s", maxDetail, body.Detail)
	})
}

func finishedAs(reason wire.FinishReason) string {
	if reason.Type == "errored" || reason.Type == "interrupted" {
		return reason.Type
	}
	return "success"
}

// endIfFinished lets a save complete that the client did not wait for. The caller holds the mutex.
func (s *Server) endIfFinished(candidate *session) {
	if candidate.finishing && candidate.saves == 0 {
		s.endSession(candidate, invalid("the client finished its session"))
	}
}

// endSession fails a session's work with cause, and frees all that it holds. The caller holds the mutex.
func (s *Server) endSession(ended *session, cause error) {
	if ended.life.Err() != nil {
		return
	}
	ended.end(cause)
	delete(s.sessions, ended.id)
	for _, m := range ended.models {
		s.dropModel(m, cause)
	}
	for _, sampler := range ended.samplers {
		s.dropSampler(sampler)
	}
	for _, f := range ended.futures {
		if f.finished() {
			s.forget(f)
		}
	}
	s.fetched = slices.DeleteFunc(s.fetched, func(f *future) bool { return f.session == ended })
	s.unloadSaved(func(w *weights) bool { return w.lastUser == ended })
}
