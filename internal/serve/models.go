package serve

import (
	"context"
	"errors"
	"slices"

	"lockstep/internal/access"
	"lockstep/internal/host"
	"lockstep/internal/openai"
	"lockstep/internal/tinker/server"
	"lockstep/internal/tinker/store"
	"lockstep/lora"
)

// models is what the OpenAI routes offer: the base and the --adapter folders to everyone, and to each owner
// the samplers that it made through the Tinker routes.
type models struct {
	names    []string
	samplers map[string]*host.Sampler // which the host closes
	tinker   *server.Server
}

func (m *models) add(h *host.Host, name string, w *lora.Weights) (err error) {
	m.names = append(m.names, name)
	m.samplers[name], err = h.NewSampler(w)
	return err
}

func (m *models) Names(ctx context.Context) ([]string, error) {
	return slices.Concat(m.names, m.tinker.SamplerNames(access.Owner(ctx))), nil
}

func (m *models) Open(ctx context.Context, name string) (openai.Sampler, func(), error) {
	if sampler := m.samplers[name]; sampler != nil {
		return sampler, func() {}, nil
	}
	sampler, release, err := m.tinker.Sampler(ctx, access.Owner(ctx), name)
	switch {
	case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrInvalid):
		return nil, nil, openai.ErrNoModel
	case err != nil:
		return nil, nil, err
	}
	return sampler, release, nil
}
