package server

import (
	"context"
	"slices"

	"lockstep/internal/tinker/wire"
)

func (s *Server) saveEphemeral(ctx context.Context, m *model, body wire.SaveRequest) (any, error) {
	if body.SamplerSeqID == nil {
		return nil, invalid("the request needs a name in path, or a sampling_session_seq_id")
	}
	if !slices.Contains([]string{"", "snapshot", "inflight"}, body.Kind) {
		return nil, invalid("the sampler's kind is %.40q: it must be snapshot or inflight", body.Kind)
	}
	frozen, err := s.freeze(ctx, m)
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	w := m.weightsOf(frozen).hold(m.session)
	defer s.release(w)
	made := &sampler{id: samplerID(m.session, *body.SamplerSeqID), session: m.session, inflight: body.Kind == "inflight"}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if m.session.samplers[made.id] != nil {
		return nil, errNumberTaken(*body.SamplerSeqID)
	}
	made.weights = w.hold(m.session)
	s.addEphemeral(m, made)
	return wire.SaveResult{SamplerID: made.id}, nil
}

// addEphemeral makes room among a model's samplers, since no client ever frees one. The caller holds the mutex.
func (s *Server) addEphemeral(m *model, made *sampler) {
	siblings := m.session.samplersWhere(func(p *sampler) bool { return p.weights != nil && p.weights.origin == m })
	for _, sibling := range siblings {
		if sibling.inflight && made.inflight {
			s.release(sibling.weights)
			sibling.weights = made.weights.hold(m.session)
		}
	}
	s.trim(siblings, min(max(ephemeralBytes/(4*m.layout.Size), minEphemeral), s.limits.Ephemeral)-1)
	s.addSampler(made)
}
