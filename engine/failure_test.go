package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// smallStep is a whole life of an engine, in stages.
type smallStep struct {
	ctx      context.Context
	device   kernels.Backend
	graphs   bool
	engine   *Engine
	trainer  *Trainer
	snapshot *lora.Snapshot
	data     [2][]Datum
}

type stage struct {
	name string
	run  func() error
	// enqueues says that the stage does not wait for the device, so that the next may be the one to report.
	enqueues bool
}

func errorOf[T any](_ T, err error) error { return err }

func (s *smallStep) stages() []stage {
	return []stage{
		{name: "start", run: s.start, enqueues: true},
		{name: "NewTrainer", run: s.newTrainer, enqueues: true},
		{name: "Snapshot", run: func() (err error) { s.snapshot, err = s.trainer.Snapshot(s.ctx); return err }, enqueues: true},
		{name: "Sample", run: s.sample},
		{name: "Score", run: func() error { return errorOf(s.engine.Score(s.ctx, nil, s.data[0])) }},
		{name: "ForwardBackward from the tape", run: func() error { return errorOf(s.trainer.ForwardBackward(s.ctx, s.data[0], weightedSum)) }},
		{name: "ForwardBackward", run: func() error {
			return errorOf(s.trainer.ForwardBackward(s.ctx, []Datum{{Tokens: randomTokens(3, 4)}}, weightedSum))
		}},
		{name: "OptimStep", run: func() error { return errorOf(s.trainer.OptimStep(s.ctx, AdamW{LearningRate: 1e-3, Eps: 1e-8})) }},
		{name: "Weights", run: func() error { return errorOf(s.trainer.Weights(s.ctx)) }},
		{name: "State", run: func() error { return errorOf(s.trainer.State(s.ctx)) }},
	}
}

func (s *smallStep) start() error {
	config := tinyConfig()
	config.Layers = 1
	memory, err := PlanMemory(s.device, config, Limits{Context: 16, Sequences: 2, StepTokens: 32, Rank: 16, Memory: 1 << 30})
	if err != nil {
		return err
	}
	// A workspace below the size of a huge page is quick to touch.
	memory.graphs, memory.prefillRows, memory.Workspace = s.graphs, 16, 1<<20
	s.engine, err = start(s.device, config, model.RandomWeights(1), memory)
	return err
}

func (s *smallStep) newTrainer() error {
	weights, err := lora.New(s.engine.Sites(), lora.Config{Rank: 16, Alpha: 16})
	if err == nil {
		s.trainer, err = s.engine.NewTrainer(s.ctx, weights)
	}
	return err
}

// sample makes two calls that do not fit one batch, so that one waits while the other fails.
func (s *smallStep) sample() error {
	var calls sync.WaitGroup
	var failures [len(s.data)]error
	for i := range s.data {
		calls.Go(func() {
			r := Request{Prompt: randomTokens(uint64(i), 3), Samples: 2, MaxTokens: 2, Temperature: 1, Train: true, Keep: true}
			var completions []Completion
			completions, failures[i] = s.engine.Sample(s.ctx, s.snapshot, r)
			s.data[i] = dataOf(r, completions)
		})
	}
	calls.Wait()
	return errors.Join(failures[:]...)
}

// runUntilFailure returns the stage that reported the device's failure, or "" if there was none.
func runUntilFailure(t *testing.T, s *smallStep, device *failingDevice) string {
	for _, stage := range s.stages() {
		switch err := stage.run(); {
		case errors.Is(err, errDevice):
			return stage.name
		case err != nil:
			t.Fatalf("%s hides the cause: %v", stage.name, err)
		case device.failed() && !stage.enqueues:
			t.Fatalf("%s succeeded on a device that had failed", stage.name)
		}
	}
	return ""
}

// assertNothingComesBack checks that no later call hands out what the failed device left, to be saved.
func assertNothingComesBack(t *testing.T, s *smallStep) {
	for _, stage := range s.stages()[3:] {
		if err := stage.run(); !errors.Is(err, errDevice) {
			t.Fatalf("after the failure, %s gave error %v", stage.name, err)
		}
	}
	assertPagesAreFree(t, s.engine)
}

// failAfter runs a step on a device that fails after so many calls, and returns the stage that reported it.
func failAfter(t *testing.T, backend kernels.Backend, calls int64, graphs bool) string {
	device := &failingDevice{Backend: backend}
	device.callsLeft.Store(calls)
	s := &smallStep{ctx: t.Context(), device: device, graphs: graphs}
	defer func() {
		if s.engine != nil {
			s.engine.Close()
		}
		if t.Failed() || device.buffers != 0 {
			t.Fatalf("the device failed after %d calls, and holds %d buffers at the end", calls, device.buffers)
		}
	}()
	reporter := runUntilFailure(t, s, device)
	if reporter != "" && s.snapshot != nil {
		assertNothingComesBack(t, s)
	}
	return reporter
}

func TestEveryFailedDeviceCallIsReported(t *testing.T) {
	for _, graphs := range []bool{false, true} {
		t.Run(fmt.Sprint("graphs ", graphs), func(t *testing.T) {
			backend := openDevice(t)
			reports := map[string]int{}
			for calls := int64(0); reports[""] == 0; calls++ {
				reports[failAfter(t, backend, calls, graphs)]++
			}
			t.Log(reports)
			for _, stage := range new(smallStep).stages() {
				if reports[stage.name] == 0 {
					t.Errorf("no failure was met in %s", stage.name)
				}
			}
		})
	}
}
