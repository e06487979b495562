package lora

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"lockstep/internal/safetensors"
	"lockstep/internal/staging"
)

// The optimizer's file holds the step count, and both moments of each PEFT tensor under PyTorch's names for them.
const (
	optimizerFile = "optimizer.safetensors"
	stepsTensor   = "step"
	moment1Suffix = ".exp_avg"
	moment2Suffix = ".exp_avg_sq"
)

// State is all that an adapter in training carries from one optimizer step to the next, in host memory.
type State struct {
	Weights          *Weights
	Moment1, Moment2 []float32 // AdamW's, laid out like Weights.Values
	Steps            int       // optimizer steps taken
}

// moments returns each moment in the adapter's layout, by the suffix of its tensors' names.
func (s *State) moments() map[string]*Weights {
	return map[string]*Weights{
		moment1Suffix: {Layout: s.Weights.Layout, Values: s.Moment1},
		moment2Suffix: {Layout: s.Weights.Layout, Values: s.Moment2},
	}
}

// Write stores s in dir as [Weights.Write] does, with the optimizer in a file beside the adapter. It refuses
// values that are not finite, which [ReadState] would not take back.
func (s *State) Write(dir, baseModel string) error {
	for _, values := range [][]float32{s.Weights.Values, s.Moment1, s.Moment2} {
		if slices.ContainsFunc(values, func(v float32) bool { return !isFinite(v) }) {
			return errors.New("the adapter holds values that are not finite, so training has diverged: lower the learning rate")
		}
	}
	tensors := map[string]safetensors.Entry{stepsTensor: {DType: safetensors.I64, Data: func() []byte {
		return binary.LittleEndian.AppendUint64(nil, uint64(s.Steps))
	}}}
	var buffer scratch
	for suffix, moment := range s.moments() {
		for name, tensor := range moment.peftTensors(&buffer) {
			tensors[name+suffix] = tensor
		}
	}
	return staging.Folder(dir, func(temporary string) error {
		if err := s.Weights.Write(temporary, baseModel); err != nil {
			return err
		}
		return safetensors.Write(filepath.Join(temporary, optimizerFile), tensors)
	})
}

// ReadState loads what [State.Write] stored, for a model with the given sites.
func ReadState(dir string, sites []Site) (s *State, err error) {
	w, err := Read(dir, sites)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, optimizerFile)
	file, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	s = &State{Weights: w, Moment1: make([]float32, len(w.Values)), Moment2: make([]float32, len(w.Values))}
	if err := s.decodeOptimizer(file); err != nil {
		return nil, fmt.Errorf("%s does not belong to the adapter beside it: %w", path, err)
	}
	return s, nil
}

func (s *State) decodeOptimizer(file *safetensors.Set) error {
	steps, found := file.Tensor(stepsTensor)
	if !found || steps.DType != safetensors.I64 || steps.Len() != 1 {
		return fmt.Errorf("tensor %q is not a count of steps", stepsTensor)
	}
	count, err := steps.Read(nil)
	if err != nil {
		return err
	}
	if binary.LittleEndian.Uint64(count) > math.MaxInt32 {
		return fmt.Errorf("tensor %q is not a count of steps", stepsTensor)
	}
	s.Steps = int(binary.LittleEndian.Uint64(count))
	for suffix, moment := range s.moments() {
		if err := moment.decodeMoment(file, suffix); err != nil {
			return err
		}
	}
	return nil
}

func (w *Weights) decodeMoment(file *safetensors.Set, suffix string) error {
	var buffer scratch
	for _, p := range w.Layout.pairs() {
		for _, f := range []factor{p.a, p.b} {
			if t, found := file.Tensor(f.name + suffix); !found || t.DType != safetensors.F32 || !slices.Equal(t.Shape, f.shape) {
				return fmt.Errorf("it has no fp32 tensor %q of shape %v", f.name+suffix, f.shape)
			}
			if err := w.decode(file, p, f, suffix, 1, &buffer); err != nil {
				return err
			}
		}
	}
	return nil
}
