package server

import (
	"context"

	"lockstep/internal/host"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
)

// destination checks a save's name and options, before any weights are copied.
func destination(m *model, kind store.Kind, body wire.SaveRequest) (store.Path, store.SaveOptions, error) {
	path := store.Path{Run: m.id, Kind: kind, Name: body.Name}
	if err := path.Check(); err != nil {
		return path, store.SaveOptions{}, err
	}
	ttl, err := store.TTL(body.TTLSeconds)
	return path, store.SaveOptions{TTL: ttl, Overwrite: body.Overwrite, Metadata: body.Metadata, Recipients: body.Recipients}, err
}

func (s *Server) saveState(ctx context.Context, m *model, body wire.SaveRequest) (any, error) {
	path, options, err := destination(m, store.Training, body)
	if err != nil {
		return nil, err
	}
	state, err := m.trainer.State(ctx)
	if err != nil {
		return nil, err
	}
	_, err = s.options.Store.SaveState(m.session.owner, path, state, options)
	return wire.SaveResult{Path: path.String()}, err
}

func (s *Server) saveForSampler(ctx context.Context, m *model, body wire.SaveRequest) (any, error) {
	if body.Name == "" {
		return s.saveEphemeral(ctx, m, body)
	}
	frozen, checkpoint, err := s.saveWeights(ctx, m, store.Sampler, body)
	if err != nil {
		return nil, err
	}
	// A sampler of this path comes next, and shares the trainer's snapshot if it finds these weights loaded.
	s.locked(func() { s.keepSaved(checkpoint.Folder, m.weightsOf(frozen), m.session) })
	return wire.SaveResult{Path: checkpoint.Path.String()}, nil
}

func (s *Server) saveExternal(ctx context.Context, m *model, body wire.SaveRequest) (any, error) {
	frozen, checkpoint, err := s.saveWeights(ctx, m, store.External, body)
	if err != nil {
		return nil, err
	}
	frozen.Close()
	return wire.SaveResult{Path: checkpoint.Path.String()}, nil
}

// saveWeights stores the adapter without its optimizer, and returns a sampler of it for the caller to close.
func (s *Server) saveWeights(ctx context.Context, m *model, kind store.Kind, body wire.SaveRequest) (*host.Sampler, store.Checkpoint, error) {
	var checkpoint store.Checkpoint
	path, options, err := destination(m, kind, body)
	if err != nil {
		return nil, checkpoint, err
	}
	options.Overwrite = true // these routes give a client no way to ask for it
	frozen, err := s.freeze(ctx, m)
	if err != nil {
		return nil, checkpoint, err
	}
	values, err := frozen.Weights(ctx)
	if err == nil {
		checkpoint, err = s.options.Store.SaveWeights(m.session.owner, path, values, options)
	}
	if err != nil {
		frozen.Close()
		return nil, checkpoint, err
	}
	return frozen, checkpoint, nil
}

func (s *Server) freeze(ctx context.Context, m *model) (frozen *host.Sampler, err error) {
	err = s.withRoom(ctx, func() (err error) {
		frozen, err = m.trainer.Freeze(ctx)
		return err
	})
	return frozen, err
}

// loadWeights replaces a model's adapter, or without a model creates one.
func (s *Server) loadWeights(r request) (any, error) {
	if turn := r.turn(); turn.ModelID != "" {
		return s.submit(r.owner, turn, decodeCall(r, s.loadInto))
	}
	return withJSON(s.createFromCheckpoint)(r)
}

func (s *Server) createFromCheckpoint(r request, body wire.LoadRequest) (any, error) {
	if body.BaseModel != "" {
		if err := s.checkBase(body.BaseModel); err != nil {
			return nil, err
		}
	}
	return s.openModel(r, body.NewModel, func(ctx context.Context, m *model) (any, error) {
		read := func() (*lora.State, error) { return s.readState(m.session.owner, body) }
		return wire.LoadResult{Path: body.Path, ModelID: m.id}, s.startTrainer(ctx, m, body.Metadata, read)
	})
}

// loadInto takes on the checkpoint's rank and targets, because older clients cannot ask for them.
func (s *Server) loadInto(ctx context.Context, m *model, body wire.LoadRequest) (any, error) {
	var layout *lora.Layout
	read := func() (*lora.State, error) { return s.readState(m.session.owner, body) }
	err := s.withState(ctx, read, func(state *lora.State) error {
		layout = state.Weights.Layout
		return m.trainer.Load(ctx, state)
	})
	if err != nil {
		return nil, err
	}
	s.locked(func() {
		m.layout = layout
		m.version++
	})
	s.options.Store.SetRank(m.session.owner, m.id, layout.Config.Rank)
	return wire.LoadResult{Path: body.Path, ModelID: m.id}, nil
}

func (s *Server) readState(owner string, body wire.LoadRequest) (*lora.State, error) {
	path, err := store.ParsePath(body.Path)
	if err != nil {
		return nil, err
	}
	if body.WithOptimizer {
		return s.options.Store.State(owner, path)
	}
	values, err := s.options.Store.Weights(owner, path)
	return &lora.State{Weights: values}, err
}
