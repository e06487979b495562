package server

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"lockstep/engine"
	"lockstep/internal/host"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
)

// model is an adapter in training. Its creation is its call 0.
type model struct {
	id      string
	session *session
	life    context.Context
	end     context.CancelCauseFunc

	// Only the running call changes these, with the mutex held.
	trainer *host.Trainer // nil until it is created
	layout  *lora.Layout
	version int // changes with the weights

	waiting      map[int64]call // by number
	due, highest int64          // the next number to run, and the highest that has arrived
	running      bool
	lastProgress time.Time
}

// model needs the mutex held.
func (s *Server) model(owner, id string) (*model, error) {
	live, err := s.session(owner, id)
	if err != nil {
		return nil, err
	}
	if m := live.models[id]; m != nil {
		return m, nil
	}
	return nil, refuse(http.StatusNotFound, "there is no model %.200q: it was unloaded, or never created", id)
}

func (s *Server) createModel(r request, body wire.CreateModelRequest) (any, error) {
	if err := s.checkBase(body.BaseModel); err != nil {
		return nil, err
	}
	config, err := s.loraConfig(body.LoRA)
	if err != nil {
		return nil, err
	}
	return s.openModel(r, body.NewModel, func(ctx context.Context, m *model) (any, error) {
		return wire.Model{ModelID: m.id}, s.startTrainer(ctx, m, body.Metadata, func() (*lora.State, error) {
			initial, err := lora.New(s.engine.Sites(), config)
			return &lora.State{Weights: initial}, err
		})
	})
}

func (s *Server) loraConfig(asked *wire.LoRAConfig) (lora.Config, error) {
	if asked == nil {
		return lora.Config{}, invalid("the request has no lora_config, but this server trains only LoRA adapters")
	}
	if most := s.engine.Memory().Rank; asked.Rank < 1 || asked.Rank > most {
		return lora.Config{}, invalid("the LoRA rank is %d, but this server takes 1 to %d: change the rank, or raise --max-rank", asked.Rank, most)
	}
	config := lora.Config{Rank: asked.Rank, Alpha: asked.Alpha, Targets: asked.Targets, Seed: rand.Uint64()}
	if config.Alpha == 0 {
		config.Alpha = wire.DefaultAlpha
	}
	if asked.Seed != nil {
		config.Seed = uint64(*asked.Seed)
	}
	if len(config.Targets) == 0 {
		config.Targets = switchedTargets(asked)
	}
	switch {
	case len(config.Targets) == 0:
		return lora.Config{}, invalid("at least one of train_attn, train_mlp and train_unembed must be true")
	case len(config.Targets) > maxLoRATargets:
		return lora.Config{}, invalid("the adapter names %d targets, but the limit is %d", len(config.Targets), maxLoRATargets)
	}
	if _, err := lora.NewLayout(s.engine.Sites(), config); err != nil {
		return lora.Config{}, invalid("%.500s", err.Error())
	}
	return config, nil
}

func switchedTargets(asked *wire.LoRAConfig) (targets []string) {
	on := func(flag *bool) bool { return flag == nil || *flag }
	if on(asked.TrainAttn) {
		targets = append(targets, lora.Attention)
	}
	if on(asked.TrainMLP) {
		targets = append(targets, lora.MLP)
	}
	if on(asked.TrainUnembed) {
		targets = append(targets, lora.Head)
	}
	return targets
}

func checkOptimizer(o *wire.Optimizer) error {
	if o != nil && o.Type != "adamw" {
		return invalid("this server has no optimizer %.40q: use AdamW", o.Type)
	}
	return nil
}

// openModel adds a model whose first call is create, unless the request is a retry.
func (s *Server) openModel(r request, asked wire.NewModel, create func(context.Context, *model) (any, error)) (any, error) {
	if asked.ModelSeqID == nil || *asked.ModelSeqID < 0 {
		return nil, invalid("a new model needs a model_seq_id of 0 or more")
	}
	if err := checkOptimizer(asked.Optimizer); err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	live, err := s.session(r.owner, asked.SessionID)
	if err != nil {
		return nil, err
	}
	id := fmt.Sprintf("%s:train:%d", live.id, *asked.ModelSeqID) // the SDK counts on this form
	answer := wire.Future{RequestID: callID(id, 0), ModelID: id}
	if live.models[id] != nil || live.futures[answer.RequestID] != nil {
		return answer, nil
	}
	if s.stats.Models >= s.limits.Models {
		return nil, s.throttle("the server trains its limit of %d models, and a model lasts until its client is closed", s.limits.Models)
	}
	m := &model{id: id, session: live, waiting: map[int64]call{}}
	m.life, m.end = context.WithCancelCause(live.life)
	if err := s.enqueue(m, 0, call{work: create, bytes: len(r.body)}); err != nil {
		m.end(err)
		return nil, err
	}
	live.models[id] = m
	s.stats.Models++
	return answer, nil
}

// startTrainer completes a model's creation.
func (s *Server) startTrainer(ctx context.Context, m *model, metadata map[string]any, read func() (*lora.State, error)) error {
	var trainer *host.Trainer
	var layout *lora.Layout
	err := s.withState(ctx, read, func(state *lora.State) (err error) {
		layout = state.Weights.Layout
		trainer, err = s.options.Host.NewTrainer(state)
		return err
	})
	if err != nil {
		return err
	}
	run := store.Run{ID: m.id, Session: m.session.id, Rank: layout.Config.Rank, Metadata: asText(metadata)}
	if err = s.options.Store.AddRun(m.session.owner, run); err == nil {
		s.locked(func() {
			if err = context.Cause(ctx); err == nil {
				m.trainer, m.layout = trainer, layout
			}
		})
	}
	if err != nil {
		trainer.Close()
	}
	return err
}

// dropModel fails the model's calls with cause and frees it. Its samplers stay. The caller holds the mutex.
func (s *Server) dropModel(m *model, cause error) {
	if m.session.models[m.id] != m {
		return
	}
	delete(m.session.models, m.id)
	s.stats.Models--
	m.end(cause)
	s.failWaiting(m, cause)
	if m.trainer != nil {
		s.background(m.trainer.Close)
	}
}

func (s *Server) modelInfo(r request, body wire.Model) (any, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	m, err := s.model(r.owner, body.ModelID)
	if err != nil {
		return nil, err
	}
	if m.layout == nil {
		return nil, s.throttle("the model is still being created")
	}
	name := s.options.Model
	return wire.ModelInfo{
		ModelID: m.id, ModelName: name, IsLoRA: true, Rank: m.layout.Config.Rank,
		Data: wire.ModelData{ModelName: name, TokenizerID: name},
	}, nil
}

// unloadModel has no number, so it comes after the calls that have arrived.
func (s *Server) unloadModel(r request, body wire.Model) (any, error) {
	return s.submit(r.owner, wire.Turn{ModelID: body.ModelID}, call{work: func(_ context.Context, m *model) (any, error) {
		s.locked(func() { s.dropModel(m, invalid("the model was unloaded")) })
		return body, nil
	}})
}

func (s *Server) optimStep(ctx context.Context, m *model, body wire.OptimStepRequest) (any, error) {
	if body.Other != nil {
		return nil, invalid("this server has no optimizer %.40q: send AdamParams", body.Other.Type)
	}
	if body.Adam == nil {
		return nil, invalid("the request has no adam_params")
	}
	s.locked(func() { m.version++ })
	stats, err := m.trainer.OptimStep(ctx, engine.AdamW(*body.Adam))
	if err != nil {
		return nil, err
	}
	s.locked(func() { s.stats.OptimSteps++ })
	return wire.OptimStepResult{Metrics: map[string]float64{wire.MetricGradNorm: stats.GradNorm}}, nil
}
