package lockstep

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"lockstep/engine"
	"lockstep/internal/hub"
	"lockstep/kernels"
	"lockstep/model"
	"lockstep/model/chat"
)

// Options says where and within which limits a model runs. The zero value suits most programs.
type Options struct {
	Device  string // "cpu", "cuda", or "auto" (the default), which takes a GPU if there is one
	GPU     int    // which card, counting from 0 among those in CUDA_VISIBLE_DEVICES
	Threads int    // for the CPU; 0 uses every core
	// Quantize is "none" (the default), or "nf4", which holds the layers' frozen weights in 4 bits.
	Quantize string
	Limits   engine.Limits
	Log      io.Writer // for download progress and notices; nil discards them
}

func (o Options) notice(text string) {
	if o.Log != nil {
		_, _ = fmt.Fprintln(o.Log, "notice:", text)
	}
}

// Model is a base model on a device.
type Model struct {
	Name   string // as given to Open
	Dir    string // the folder that holds its files
	Engine *engine.Engine

	device kernels.Backend
	chat   func() (*chat.Format, error)
}

// Open loads the model in a folder, or the one with a Hugging Face name, downloading it if needed.
func Open(ctx context.Context, name string, o Options) (*Model, error) {
	device, err := OpenDevice(o)
	if err != nil {
		return nil, err
	}
	m := &Model{Name: name, device: device}
	if err := m.load(ctx, o); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	m.chat = sync.OnceValues(func() (*chat.Format, error) { return chat.Load(m.Dir) })
	return m, nil
}

func (m *Model) load(ctx context.Context, o Options) error {
	// A model that is unsupported or too big is refused before its weights are downloaded.
	var config model.Config
	approve := func(dir string) (err error) {
		config, _, err = plan(m.device, dir, o)
		return err
	}
	var err error
	if m.Dir, err = hub.Resolve(ctx, m.Name, hub.Options{Progress: o.Log, Approve: approve}); err != nil {
		return err
	}
	weights, err := model.OpenCheckpoint(m.Dir, config, o.notice)
	if err != nil {
		return err
	}
	m.Engine, err = engine.New(m.device, config, weights, o.Limits)
	return errors.Join(err, weights.Close())
}

// Chat returns the model's tokenizer and chat template, which it loads on first use.
func (m *Model) Chat() (*chat.Format, error) { return m.chat() }

// Close stops the engine and releases the device.
func (m *Model) Close() error {
	m.Engine.Close()
	return m.device.Close()
}

// Plan returns the memory plan that Open would follow. It downloads no weights.
func Plan(ctx context.Context, name string, o Options) (engine.MemoryPlan, error) {
	device, err := OpenDevice(o)
	if err != nil {
		return engine.MemoryPlan{}, err
	}
	var memory engine.MemoryPlan
	dir, err := hub.Resolve(ctx, name, hub.Options{SkipWeights: true, Progress: o.Log})
	if err == nil {
		_, memory, err = plan(device, dir, o)
	}
	return memory, errors.Join(err, device.Close())
}

func plan(device kernels.Backend, dir string, o Options) (model.Config, engine.MemoryPlan, error) {
	config, err := model.ReadConfig(dir)
	if err == nil {
		config, err = config.Quantized(o.Quantize)
	}
	if err != nil {
		return model.Config{}, engine.MemoryPlan{}, err
	}
	memory, err := engine.PlanMemory(device, config, o.Limits)
	return config, memory, err
}
