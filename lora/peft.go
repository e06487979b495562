package lora

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/internal/safetensors"
	"lockstep/internal/staging"
	"lockstep/kernels"
)

// The files of a PEFT folder.
const (
	peftConfigFile  = "adapter_config.json"
	peftWeightsFile = "adapter_model.safetensors"
)

const (
	peftPrefix = "base_model.model."
	// tinkerHead is the module that Tinker's adapters have in place of Head.
	tinkerHead = "model.unembed_tokens"
	// headCopy is the frozen head, which PEFT by default saves beside an adapter for it.
	headCopy = peftPrefix + Head + ".base_layer.weight"
)

// peftNames returns the names of a projection's two tensors in a PEFT file.
func peftNames(p Projection) (a, b string) {
	module := peftPrefix + p.Name
	return module + ".lora_A.weight", module + ".lora_B.weight"
}

// namesIn is peftNames for a file that may come from Tinker.
func namesIn(file *safetensors.Set, p Projection) (a, b string) {
	if p.Name == Head && hasTinkerHead(file) {
		p.Name = tinkerHead
	}
	return peftNames(p)
}

func hasTinkerHead(file *safetensors.Set) bool {
	a, _ := peftNames(Projection{Name: tinkerHead})
	_, found := file.Tensor(a)
	return found
}

// Read loads the PEFT adapter in dir for a model with the given sites. The file must hold exactly the
// tensors that its settings select, in the shapes that the model needs.
func Read(dir string, sites []Site) (w *Weights, err error) {
	config, err := readPEFTConfig(dir, sites)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, peftWeightsFile)
	file, err := safetensors.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s (a .bin file is not read: load it in PEFT and call save_pretrained)",
			dir, peftWeightsFile)
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	// The tensors decide, because "all-linear" does not say whether Tinker trained the head.
	if hasTinkerHead(file) && !slices.Contains(config.Targets, Head) {
		config.Targets = append(config.Targets, Head)
	}
	layout, err := NewLayout(sites, config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, peftConfigFile), err)
	}
	if err := checkPEFTTensors(file, layout); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	w = &Weights{Layout: layout, Values: make([]float32, layout.Size)}
	for _, p := range layout.placed {
		if err := w.decode(file, p, ""); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return w, nil
}

func checkPEFTTensors(file *safetensors.Set, l *Layout) error {
	shapes := map[string][]int{}
	var wanted []string
	for _, p := range l.placed {
		a, b := namesIn(file, p.Projection)
		shapes[a] = []int{l.Config.Rank, p.In}
		shapes[b] = []int{p.Out, l.Config.Rank}
		wanted = append(wanted, a, b)
		if _, found := file.Tensor(headCopy); found && p.Name == Head {
			shapes[headCopy] = []int{p.Out, p.In}
			wanted = append(wanted, headCopy)
		}
	}
	for _, name := range file.Names() {
		if shapes[name] == nil {
			return fmt.Errorf("tensor %q %s", name, whyUnexpected(name, l.sites))
		}
	}
	for _, name := range wanted {
		t, ok := file.Tensor(name)
		switch {
		case !ok:
			return fmt.Errorf("tensor %q is missing, though target_modules selects it: was the adapter trained on another model?", name)
		case !slices.Equal(t.Shape, shapes[name]):
			return fmt.Errorf("tensor %q has shape %v, but this model at rank %d needs %v: was the adapter trained on another model?",
				name, t.Shape, l.Config.Rank, shapes[name])
		case !t.IsFloat():
			return fmt.Errorf("tensor %q has type %v: save the adapter in fp32, bf16 or fp16", name, t.DType)
		}
	}
	return nil
}

func whyUnexpected(name string, sites []Site) string {
	for _, p := range slices.Concat(sites...) {
		if a, b := peftNames(p); name == a || name == b {
			return "is not selected by target_modules in " + peftConfigFile + ": the two files do not belong together"
		}
	}
	if strings.Contains(name, Head) || strings.Contains(name, "embed") {
		return "changes the embedding or replaces the head, which is not supported: only LoRA on attention, the MLP and " + Head + " is"
	}
	return "is not the LoRA A or B of a projection in this model: was the adapter trained on another model?"
}

// decode reads one projection from the tensors whose names are PEFT's with a suffix.
func (w *Weights) decode(file *safetensors.Set, p placement, suffix string) error {
	nameA, nameB := namesIn(file, p.Projection)
	a, b := w.factors(p, 0)
	if err := decodeFinite(a, file, nameA+suffix); err != nil {
		return err
	}
	stored := make([]float32, len(b))
	if err := decodeFinite(stored[:p.Out*w.Layout.Config.Rank], file, nameB+suffix); err != nil {
		return err
	}
	transposeInto(b, stored, p.width())
	return nil
}

func decodeFinite(dst []float32, file *safetensors.Set, name string) error {
	t, _ := file.Tensor(name)
	if err := t.Decode(dst); err != nil {
		return err
	}
	for _, value := range dst {
		if math.IsNaN(float64(value)) || math.IsInf(float64(value), 0) {
			return fmt.Errorf("tensor %q holds %v: use a checkpoint from before its training diverged", name, value)
		}
	}
	return nil
}

// Write stores w in dir as an fp32 PEFT adapter for the model with the given name or path. A new
// folder appears only when it is complete. In an existing one, the adapter's two files are replaced.
func (w *Weights) Write(dir, baseModel string) error {
	config, err := jsonfile.Encode(w.Layout.peftConfig(baseModel))
	if err != nil {
		return err
	}
	return staging.Folder(dir, func(temporary string) error {
		if err := safetensors.Write(filepath.Join(temporary, peftWeightsFile), w.peftTensors()); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(temporary, peftConfigFile), config, 0o666)
	})
}

func (w *Weights) peftTensors() map[string]safetensors.Entry {
	rank := w.Layout.Config.Rank
	entries := map[string]safetensors.Entry{}
	for _, p := range w.Layout.placed {
		nameA, nameB := peftNames(p.Projection)
		a, b := w.factors(p, 0)
		entries[nameA] = safetensors.Entry{DType: safetensors.F32, Shape: []int{rank, p.In}, Data: func() []byte {
			return kernels.Bytes(a)
		}}
		entries[nameB] = safetensors.Entry{DType: safetensors.F32, Shape: []int{p.Out, rank}, Data: func() []byte {
			stored := make([]float32, len(b))
			transposeInto(stored, b, rank)
			return kernels.Bytes(stored[:p.Out*rank])
		}}
	}
	return entries
}

// transposeInto sets dst to the transpose of src, which has the given number of rows.
func transposeInto(dst, src []float32, rows int) {
	cols := len(src) / rows
	for row := range rows {
		for col, value := range src[row*cols:][:cols] {
			dst[col*rows+row] = value
		}
	}
}
