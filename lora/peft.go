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
)

// The files of a PEFT folder.
const (
	peftConfigFile  = "adapter_config.json"
	peftWeightsFile = "adapter_model.safetensors"
)

// Read loads the PEFT adapter in dir for a model with the given sites. The file must hold exactly the
// tensors that its settings select, in the shapes that the model needs.
//
// The result has one rank and one scale. Projections of a lower rank are filled up with zeros, which training leaves
// as they are. One whose scale differs by a power of two has that in its B, and any other is refused.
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

	all := slices.Concat(sites...)
	pairs, err := pairFinder{config, file}.find(all)
	if err == nil {
		err = checkPEFTTensors(file, pairs, all)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	layout, err := NewLayout(sites, config.holding(pairs, all))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, peftConfigFile), err)
	}
	if w, err = decodePairs(file, pairs, layout); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return w, nil
}

// holding returns the Config of the smallest adapter that has room for the pairs, at the scale of the widest.
func (c peftConfig) holding(pairs []pair, all []Projection) Config {
	adapted, widest := map[string]bool{}, pairs[0]
	for _, p := range pairs {
		adapted[p.projection] = true
		if p.firstRank+p.rank > widest.firstRank+widest.rank {
			widest = p
		}
	}
	config := c.Config
	config.Targets = shortestTargets(all, func(p Projection) bool { return adapted[p.Name] })
	if config.Rank = widest.firstRank + widest.rank; config.scale() != float32(widest.scale) {
		config.Alpha = widest.scale * config.divisor()
	}
	return config
}

func decodePairs(file *safetensors.Set, pairs []pair, l *Layout) (*Weights, error) {
	w := &Weights{Layout: l, Values: make([]float32, l.Size)}
	var buffer scratch
	for _, p := range pairs {
		gain := float64(float32(p.scale)) / float64(l.Scale)
		if fraction, _ := math.Frexp(gain); math.Abs(fraction) != 0.5 {
			return nil, fmt.Errorf("rank_pattern and alpha_pattern give tensor %q the scale %.4g beside %.4g, but scales may differ "+
				"only by powers of two: %s", p.b.name, p.scale, l.Scale, mergeInPEFT)
		}
		if err := w.decode(file, p, p.a, "", 1, &buffer); err != nil {
			return nil, err
		}
		if err := w.decode(file, p, p.b, "", float32(gain), &buffer); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func checkPEFTTensors(file *safetensors.Set, pairs []pair, all []Projection) error {
	ranks := map[string]int{}
	var wanted []factor
	for _, p := range pairs {
		parts := []factor{p.a, p.b}
		if _, found := file.Tensor(headCopy); found && p.projection == Head {
			parts = append(parts, factor{name: headCopy, shape: []int{p.b.columns, p.a.columns}})
		}
		for _, f := range parts {
			ranks[f.name] = p.rank
		}
		wanted = append(wanted, parts...)
	}
	for _, name := range file.Names() {
		if _, found := ranks[name]; !found {
			return fmt.Errorf("tensor %q %s", name, whyUnexpected(name, all))
		}
	}
	if len(wanted) == 0 {
		return errors.New("it holds no tensors")
	}
	for _, f := range wanted {
		if err := checkTensor(file, f, ranks[f.name]); err != nil {
			return err
		}
	}
	return nil
}

func checkTensor(file *safetensors.Set, f factor, rank int) error {
	switch t, found := file.Tensor(f.name); {
	case !found:
		return fmt.Errorf("tensor %q is missing, though %s selects it: was the adapter trained on another model?", f.name, peftConfigFile)
	case !slices.Equal(t.Shape, f.shape):
		return fmt.Errorf("tensor %q has shape %v, but this model at rank %d needs %v: was the adapter trained on another model?",
			f.name, t.Shape, rank, f.shape)
	case !t.IsFloat():
		return fmt.Errorf("tensor %q has type %v: save the adapter in fp32, bf16 or fp16", f.name, t.DType)
	}
	return nil
}

func whyUnexpected(name string, all []Projection) string {
	for _, p := range all {
		if a, b := peftNames(p.Name); name == a || name == b {
			return "is not selected by target_modules in " + peftConfigFile + ": the two files do not belong together"
		}
	}
	switch {
	case strings.Contains(name, Head) || strings.Contains(name, "embed"):
		return "changes the embedding or replaces the head, which is not supported: only LoRA on attention, the MLP and " + Head + " is"
	case hasExperts(all) && isRouter(name):
		return changesRouter
	case hasExperts(all) && strings.Contains(name, ".experts."):
		return "is not the LoRA A or B of experts that " + peftConfigFile + " selects in this model: was the adapter trained on another?"
	}
	return "is not the LoRA A or B of a projection in this model: was the adapter trained on another model?"
}

// Write stores w in dir as an fp32 PEFT adapter for the model with the given name or path. A new
// folder appears only when it is complete. In an existing one, the adapter's two files are replaced.
func (w *Weights) Write(dir, baseModel string) error {
	config, err := jsonfile.Encode(w.Layout.peftKeys(baseModel))
	if err != nil {
		return err
	}
	return staging.Folder(dir, func(temporary string) error {
		if err := safetensors.Write(filepath.Join(temporary, peftWeightsFile), w.peftTensors(new(scratch))); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(temporary, peftConfigFile), config, 0o666)
	})
}
