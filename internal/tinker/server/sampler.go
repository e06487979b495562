package server

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"lockstep/internal/host"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
)

// sampler is what the API calls a sampling session. With neither a checkpoint nor weights, it is the base.
type sampler struct {
	id         string
	session    *session
	checkpoint *store.Checkpoint // whose weights are loaded on demand
	weights    *weights          // of an ephemeral sampler, which has the only copy
	inflight   bool              // it follows its model's later saves of this kind

	lastUse time.Time
	running map[*future]struct{}
}

const samplerInfix = ":sample:"

func samplerID(live *session, number int64) string {
	return fmt.Sprintf("%s%s%d", live.id, samplerInfix, number)
}

// sampler needs the mutex held.
func (s *Server) sampler(owner, id string) (*sampler, error) {
	live, err := s.session(owner, id)
	if err != nil {
		return nil, err
	}
	found := live.samplers[id]
	if found == nil {
		return nil, refuse(http.StatusNotFound, "there is no sampler %.200q. Only the most recently used ones stay: "+
			"to keep weights, save them with a name, and make a sampler of that path", id)
	}
	found.lastUse = time.Now()
	return found, nil
}

// findSource returns the checkpoint that a request names, or nil for the base.
func (s *Server) findSource(owner string, source wire.SamplerSource) (*store.Checkpoint, error) {
	if source.BaseModel != "" || source.ModelPath == "" {
		if err := s.checkBase(source.BaseModel); err != nil || source.ModelPath == "" {
			return nil, err
		}
	}
	path, err := store.ParsePath(source.ModelPath)
	if err != nil {
		return nil, err
	}
	checkpoint, err := s.options.Store.Checkpoint(owner, path)
	if err != nil {
		return nil, err
	}
	return &checkpoint, nil
}

func (s *Server) createSampler(r request, body wire.CreateSamplerRequest) (any, error) {
	checkpoint, err := s.findSource(r.owner, body.SamplerSource)
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	live, err := s.session(r.owner, body.SessionID)
	if err != nil {
		return nil, err
	}
	made := &sampler{id: samplerID(live, body.SamplerSeqID), session: live, checkpoint: checkpoint}
	if earlier := live.samplers[made.id]; earlier == nil {
		s.addSampler(made)
	} else if earlier.weights != nil || earlier.path() != made.path() {
		return nil, errNumberTaken(body.SamplerSeqID)
	}
	return wire.Sampler{SamplerID: made.id}, nil
}

func errNumberTaken(number int64) error {
	return invalid("sampling_session_seq_id %d already belongs to a sampler of other weights", number)
}

func (p *sampler) path() string {
	if p.checkpoint == nil {
		return ""
	}
	return p.checkpoint.Path.String()
}

// addSampler needs the mutex held.
func (s *Server) addSampler(made *sampler) {
	live := made.session
	if len(live.samplers) >= maxSessionSamplers {
		s.trim(live.samplersWhere(func(*sampler) bool { return true }), maxSessionSamplers-1)
	}
	made.lastUse, made.running = time.Now(), map[*future]struct{}{}
	live.samplers[made.id] = made
}

// samplersWhere returns the chosen samplers, the least recently used first.
func (live *session) samplersWhere(chosen func(*sampler) bool) []*sampler {
	samplers := slices.DeleteFunc(slices.Collect(maps.Values(live.samplers)), func(p *sampler) bool { return !chosen(p) })
	slices.SortFunc(samplers, func(a, b *sampler) int { return a.lastUse.Compare(b.lastUse) })
	return samplers
}

// trim drops the first samplers until so many are left, but none that is at work.
func (s *Server) trim(samplers []*sampler, keep int) {
	for _, p := range samplers[:max(0, len(samplers)-keep)] {
		if len(p.running) == 0 {
			s.dropSampler(p)
		}
	}
}

func (s *Server) dropSampler(p *sampler) {
	delete(p.session.samplers, p.id)
	for f := range p.running {
		f.cancel(invalid("the sampler was unloaded"))
	}
	if p.weights != nil {
		s.release(p.weights)
	}
}

// unloadSampler succeeds for a sampler that is gone already, so that it can be retried.
func (s *Server) unloadSampler(r request, body wire.Sampler) (any, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	live, err := s.session(r.owner, body.SamplerID)
	if err != nil {
		return nil, err
	}
	if p := live.samplers[body.SamplerID]; p != nil {
		s.dropSampler(p)
	}
	return struct{}{}, nil
}

// Sampler returns the weights of a tinker:// path or of a live sampler's id. They stay loaded until release is
// called. An unknown name gives store.ErrNotFound.
func (s *Server) Sampler(ctx context.Context, owner, name string) (_ *host.Sampler, release func(), err error) {
	p := new(sampler)
	if strings.HasPrefix(name, "tinker://") {
		p.checkpoint, err = s.findSource(owner, wire.SamplerSource{ModelPath: name})
	} else {
		s.locked(func() { p, err = s.sampler(owner, name) })
	}
	if err != nil {
		return nil, nil, err
	}
	w, err := s.holdWeights(ctx, owner, p)
	if err != nil {
		return nil, nil, err
	}
	return w.Sampler, func() { s.locked(func() { s.release(w) }) }, nil
}

// SamplerNames returns the paths of an owner's saved samplers, the newest first.
func (s *Server) SamplerNames(owner string) (names []string) {
	for _, checkpoint := range s.options.Store.Checkpoints(owner) {
		if checkpoint.Path.Kind == store.Sampler {
			names = append(names, checkpoint.Path.String())
		}
	}
	return names
}

// sessionSamplers and samplerPath are what the REST routes know of live sessions.
func (s *Server) sessionSamplers(owner, sessionID string) (ids []string, live bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	found := s.sessions[sessionID]
	if found == nil || found.owner != owner {
		return nil, false
	}
	return slices.Sorted(maps.Keys(found.samplers)), true
}

func (s *Server) samplerPath(owner, id string) (modelPath string, found bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	p, err := s.sampler(owner, id)
	if err != nil {
		return "", false
	}
	return p.path(), true
}
