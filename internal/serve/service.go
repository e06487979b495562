package serve

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"lockstep/engine"
	"lockstep/internal/access"
	"lockstep/internal/bytesize"
	"lockstep/internal/host"
	"lockstep/internal/hub"
	"lockstep/internal/openai"
	"lockstep/internal/safetensors"
	"lockstep/internal/statedir"
	"lockstep/internal/tinker/server"
	"lockstep/internal/tinker/store"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
	"lockstep/model/chat"
)

// service holds the parts of a server, in the order in which they open. They close in reverse.
type service struct {
	options Options
	gate    *access.Gate
	health  *health
	grace   time.Duration

	device   kernels.Backend
	stateDir string
	store    *store.Store
	engine   *engine.Engine
	host     *host.Host
	tinker   *server.Server
	openAI   *openai.Handler
}

// prepared is what can be read and checked without the model's weights.
type prepared struct {
	config   model.Config
	format   *chat.Format
	adapters []*lora.Weights // of Options.Adapters
	plan     plan
}

// open leaves what it has opened to close, even if it fails.
func (s *service) open(ctx context.Context) (err error) {
	if s.device, err = s.options.OpenDevice(); err != nil {
		return err
	}
	var p prepared
	approve := func(dir string) (err error) {
		p, err = s.prepare(dir)
		return err
	}
	dir, err := hub.Resolve(ctx, s.options.Model, hub.Options{Progress: s.options.Log, Approve: approve})
	if err != nil {
		return err
	}
	if err := s.openStore(dir, p.config); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.openEngine(dir, p); err != nil {
		return err
	}
	return errors.Join(s.openHandlers(p), ctx.Err())
}

func (s *service) prepare(dir string) (p prepared, err error) {
	if p.config, err = model.ReadConfig(dir); err != nil {
		return p, err
	}
	if p.config, err = p.config.Quantized(s.options.Quantize); err != nil {
		return p, err
	}
	if p.format, err = chat.Load(dir); err != nil {
		return p, err
	}
	leastRank := 0
	for _, adapter := range s.options.Adapters {
		w, err := lora.Read(adapter.Dir, p.config.Sites())
		if err != nil {
			return p, fmt.Errorf("--adapter %s: %w", adapter.Name, err)
		}
		rank := w.Layout.Config.Rank
		if most := s.options.Sizes.Rank; most > 0 && rank > most {
			return p, fmt.Errorf("--adapter %s has rank %d, which is above --max-rank %d: raise that", adapter.Name, rank, most)
		}
		p.adapters, leastRank = append(p.adapters, w), max(leastRank, rank)
	}
	p.plan, err = planFor(s.device, p.config, s.options.Sizes, leastRank)
	return p, err
}

func (s *service) openStore(modelDir string, config model.Config) error {
	digest, err := safetensors.ModelDigest(modelDir)
	if err != nil {
		return err
	}
	if s.stateDir = s.options.State; s.stateDir == "" {
		// By the weights, so that the state is found again under any name of the model.
		if s.stateDir, err = statedir.Join(filepath.Join("serve", digest[:16])); err != nil {
			return fmt.Errorf("give a folder for saved weights with --state: %w", err)
		}
	}
	if s.store, err = store.Open(s.stateDir, store.Base{Name: s.options.Model, Digest: digest, Sites: config.Sites()}); err != nil {
		return err
	}
	for _, damage := range s.store.Damaged() {
		s.notice(damage.Error())
	}
	return nil
}

func (s *service) notice(text string) { s.options.Log.Printf("notice: %s", text) }

func (s *service) openEngine(dir string, p prepared) error {
	weights, err := model.OpenCheckpoint(dir, p.config, s.notice)
	if err != nil {
		return err
	}
	s.engine, err = engine.New(s.device, p.config, weights, p.plan.limits)
	if err = errors.Join(err, weights.Close()); err != nil {
		return err
	}
	s.host = host.New(s.engine, host.Options{Memory: p.plan.hostMemory, SpillDir: s.store.Scratch()})
	limits := p.plan.limits
	s.options.Log.Printf("%v\nat that rank, trainers on the device: %d, samplers: %d; others wait in %s of host memory",
		s.engine.Memory(), limits.Trainers, limits.Snapshots-limits.Trainers, bytesize.Format(s.host.Stats().MemoryLimit))
	return nil
}

func (s *service) openHandlers(p prepared) error {
	s.tinker = server.New(server.Options{
		Host:       s.host,
		Store:      s.store,
		Model:      s.options.Model,
		Tokenizer:  p.format.Tokenizer(),
		StopTokens: p.format.StopTokens(),
		Limits:     server.Limits{SessionTimeout: s.options.SessionTimeout},
		Panicked:   s.health.panicked,
	})
	offered := &models{tinker: s.tinker, samplers: map[string]*host.Sampler{}}
	if err := offered.add(s.host, s.options.Model, nil); err != nil {
		return err
	}
	for i, adapter := range s.options.Adapters {
		if err := offered.add(s.host, adapter.Name, p.adapters[i]); err != nil {
			return fmt.Errorf("--adapter %s: %w", adapter.Name, err)
		}
	}
	s.openAI = openai.New(openai.Options{Models: offered, Format: p.format, Context: s.engine.Memory().Context, Vocab: p.config.Vocab})
	return nil
}

func (s *service) close() (err error) {
	if s.tinker != nil {
		s.tinker.Close()
	}
	if s.host != nil {
		s.host.Close()
	}
	if s.engine != nil {
		s.engine.Close()
	}
	if s.store != nil {
		err = s.store.Close()
	}
	if s.device != nil {
		err = errors.Join(err, s.device.Close())
	}
	return err
}
