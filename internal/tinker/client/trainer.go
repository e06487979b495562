package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
)

// StandardAlpha is the alpha that other services than Lockstep are taken to use. The protocol has no field for it.
const StandardAlpha = wire.DefaultAlpha

// Saved is where a service keeps an adapter.
type Saved struct {
	State   string `json:"state"`   // with its optimizer
	Sampler string `json:"sampler"` // for sampling and downloading
	Updates int    `json:"updates"` // optimizer steps taken
}

// TrainerOptions describes an adapter to train.
type TrainerOptions struct {
	Model   Model
	Adapter lora.Config
	From    Saved // its first weights; the zero value makes new ones
	Resume  bool  // go on with From's optimizer too
	// LinearLoss says that no loss's derivative depends on the logprobs, which saves a forward pass.
	LinearLoss bool
}

// Trainer is an adapter in training on a service. It is a grpo.Learner, for one goroutine.
type Trainer struct {
	client  *Client
	model   Model
	id      string
	calls   int64
	updates int
	saved   Saved // by the latest Save, as far as it came
	linear  bool
	inexact bool  // the service's trainer may not repeat its sampler's logprobs
	broken  error // why the service and this client may no longer agree on the calls so far
}

// switches returns the protocol's way to choose projections, and whether it can say just what targets does.
func switches(targets []string) (config wire.LoRAConfig, exact bool) {
	if len(targets) == 0 {
		targets = []string{lora.Attention, lora.MLP}
	}
	asked := map[string]bool{}
	for _, target := range targets {
		asked[target] = true
	}
	// takes reports whether the targets have one of the ways to name a group, and then strikes the whole group off.
	takes := func(ways ...[]string) *bool {
		whole := slices.ContainsFunc(ways, func(names []string) bool {
			return !slices.ContainsFunc(names, func(name string) bool { return !asked[name] })
		})
		maps.DeleteFunc(asked, func(name string, _ bool) bool { return whole && slices.Contains(slices.Concat(ways...), name) })
		return &whole
	}
	config.TrainAttn = takes([]string{lora.Attention}, []string{"q_proj", "k_proj", "v_proj", "o_proj"})
	config.TrainMLP = takes([]string{lora.MLP}, []string{"gate_proj", "up_proj", "down_proj"}, []string{"gate_up_proj", "down_proj"})
	config.TrainUnembed = takes([]string{lora.Head})
	return config, len(asked) == 0
}

// StandardTargets reports whether lora.Config.Targets can be sent to other services than Lockstep.
func StandardTargets(targets []string) bool {
	_, exact := switches(targets)
	return exact
}

func (c *Client) adapterConfig(a lora.Config) (*wire.LoRAConfig, error) {
	config, standard := switches(a.Targets)
	config.Rank, config.Seed = a.Rank, new(wire.Seed(a.Seed))
	switch {
	case a.RSLoRA:
		return nil, errors.New("an rsLoRA adapter cannot be sent to a service")
	case c.isLockstep():
		config.Alpha, config.Targets = a.Alpha, a.Targets
	case a.Alpha != StandardAlpha || !standard:
		return nil, fmt.Errorf("alpha %g with targets %v can be sent only to a Lockstep service", a.Alpha, a.Targets)
	default:
		*config.Seed &= math.MaxInt32
	}
	return &config, nil
}

// NewTrainer starts training on the service.
func (c *Client) NewTrainer(ctx context.Context, o TrainerOptions) (*Trainer, error) {
	id, err := c.createModel(ctx, o)
	if err != nil {
		return nil, err
	}
	t := &Trainer{client: c, model: o.Model, id: id, linear: o.LinearLoss, inexact: !c.isLockstep()}
	if o.From == (Saved{}) && !o.Resume {
		return t, nil
	}
	if o.Resume {
		t.updates = o.From.Updates
	}
	load := func(turn wire.Turn) any {
		return wire.LoadRequest{Turn: turn, Path: o.From.State, WithOptimizer: o.Resume}
	}
	if err := t.call(ctx, "load_weights", load, &wire.LoadResult{}); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (c *Client) createModel(ctx context.Context, o TrainerOptions) (string, error) {
	config, err := c.adapterConfig(o.Adapter)
	if err != nil {
		return "", err
	}
	model := wire.NewModel{SessionID: c.session, ModelSeqID: new(c.models.Add(1) - 1), BaseModel: o.Model.Name}
	r, err := jsonRequest("create_model", wire.CreateModelRequest{NewModel: model, LoRA: config})
	if err != nil {
		return "", err
	}
	f, err := c.submit(ctx, r)
	if err != nil {
		return "", err
	}
	var made wire.Model
	if err = c.await(ctx, f, &made); err == nil && made.ModelID == "" {
		err = c.malformed(f.route, errors.New("there is no model_id"))
	}
	return made.ModelID, err
}

// submit sends the model's next call. The service waits for every number, so one that may not have arrived is the
// last, and a cancelled call gets a moment to arrive: the caller will want to save.
func (t *Trainer) submit(ctx context.Context, build func(wire.Turn) (request, error)) (future, error) {
	if err := errors.Join(t.broken, ctx.Err()); err != nil {
		return future{}, err
	}
	r, err := build(wire.Turn{ModelID: t.id, SeqID: t.calls + 1})
	if err != nil {
		return future{}, err
	}
	t.calls++
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewellLimit, cancel) })()
	f, err := t.client.submit(lingering, r)
	t.broken = err
	return f, err
}

func (t *Trainer) call(ctx context.Context, route string, message func(wire.Turn) any, result any) error {
	f, err := t.submit(ctx, func(turn wire.Turn) (request, error) { return jsonRequest(route, message(turn)) })
	if err != nil {
		return err
	}
	return t.client.await(ctx, f, result)
}

// Base implements grpo.Learner.
func (t *Trainer) Base() grpo.Policy { return t.client.Base(t.model) }

// Policy implements grpo.Learner.
func (t *Trainer) Policy(ctx context.Context) (grpo.Policy, error) {
	const route = "save_weights_for_sampler"
	number := t.client.samplers.Add(1) - 1
	var made wire.SaveResult
	if err := t.call(ctx, route, func(turn wire.Turn) any { return wire.SaveRequest{Turn: turn, SamplerSeqID: &number} }, &made); err != nil {
		return nil, err
	}
	if made.SamplerID == "" { // the policy would be the base
		return nil, t.client.malformed(route, errors.New("there is no sampling_session_id"))
	}
	return &policy{client: t.client, model: t.model, id: made.SamplerID}, nil
}

// OptimStep implements grpo.Learner. The gradient's norm is NaN if the service does not report it.
func (t *Trainer) OptimStep(ctx context.Context, o engine.AdamW) (engine.Stats, error) {
	var result wire.OptimStepResult
	step := func(turn wire.Turn) any { return wire.OptimStepRequest{Turn: turn, Adam: new(wire.AdamParams(o))} }
	if err := t.call(ctx, "optim_step", step, &result); err != nil {
		if _, notTaken := errors.AsType[failure](err); !notTaken {
			t.broken = err
		}
		return engine.Stats{}, err
	}
	t.updates++
	if norm, reported := result.Metrics[wire.MetricGradNorm]; reported {
		return engine.Stats{GradNorm: norm}, nil
	}
	return engine.Stats{GradNorm: math.NaN()}, nil
}

// Updates returns the optimizer steps taken, with those before a resume.
func (t *Trainer) Updates() int { return t.updates }

// Save stores the adapter and its optimizer on the service, under a name that tells the updates so far.
func (t *Trainer) Save(ctx context.Context) (Saved, error) {
	if t.saved.Updates != t.updates {
		t.saved = Saved{Updates: t.updates}
	}
	err := t.saveOnce(ctx, "save_weights", &t.saved.State)
	if err == nil {
		err = t.saveOnce(ctx, "save_weights_for_sampler", &t.saved.Sampler)
	}
	return t.saved, err
}

// saveOnce sets path unless it is set, because a service refuses a name that is taken.
func (t *Trainer) saveOnce(ctx context.Context, route string, path *string) error {
	if *path != "" {
		return nil
	}
	named := func(turn wire.Turn) any { return wire.SaveRequest{Turn: turn, Name: fmt.Sprint("update-", t.updates)} }
	var result wire.SaveResult
	if err := t.call(ctx, route, named, &result); err != nil {
		return err
	}
	if *path = result.Path; *path == "" { // the checkpoint could not be resumed
		return t.client.malformed(route, errors.New("there is no path"))
	}
	return nil
}

// Close frees the adapter on the service. What was saved stays.
func (t *Trainer) Close() { t.client.tryOnce(farewellLimit, "unload_model", wire.Model{ModelID: t.id}) }
