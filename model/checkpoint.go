package model

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/internal/packing"
	"lockstep/internal/safetensors"
	"lockstep/internal/tensorname"
	"lockstep/kernels"
)

// Checkpoint is a Source that reads safetensors files. It is for one goroutine.
type Checkpoint struct {
	dir       string
	files     *safetensors.Set
	unclaimed map[string]safetensors.Tensor
	matrices  map[string]storedMatrix // by the names that a Source is asked for
	rounded   map[safetensors.DType]bool

	// Buffers for the piece that is being read, and for the expert that it is picked from.
	piece, scales []byte
	exact         []float32
	expert        expertBuffers
}

// OpenCheckpoint opens the weights in dir and checks that they are exactly the tensors that c needs.
// If some must be rounded to bf16, or cannot be packed, it says so once through notice, which may be nil.
func OpenCheckpoint(dir string, c Config, notice func(string)) (*Checkpoint, error) {
	files, err := safetensors.OpenModel(dir)
	if err != nil {
		return nil, err
	}
	k := &Checkpoint{
		dir: dir, files: files, unclaimed: map[string]safetensors.Tensor{},
		matrices: map[string]storedMatrix{}, rounded: map[safetensors.DType]bool{},
	}
	for _, name := range files.Names() {
		// Old versions of Transformers stored these, and no version reads them.
		if !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			k.unclaimed[name], _ = files.Tensor(name)
		}
	}
	if err := k.claimAll(c); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	if types := k.roundedTypes(); len(types) > 0 && notice != nil {
		notice(fmt.Sprintf("the model's %s weights are rounded to bf16", strings.Join(types, " and ")))
	}
	if c.unpackable() && notice != nil {
		notice(fmt.Sprintf("the model's matrices whose inputs are no multiple of %d are held in bf16, not nf4", kernels.NF4.Block()))
	}
	return k, nil
}

// Close closes the files.
func (k *Checkpoint) Close() error {
	*k = Checkpoint{files: k.files}
	return k.files.Close()
}

func (k *Checkpoint) claimAll(c Config) error {
	if c.Tied {
		if err := k.tieHead(); err != nil {
			return err
		}
	}
	fused := c.Family == gptOSS || slices.ContainsFunc(k.files.Names(), func(name string) bool {
		return strings.HasSuffix(name, ".experts.gate_up_proj")
	})
	for _, want := range c.tensors(fused) {
		if err := k.claim(want, c); err != nil {
			return err
		}
	}
	for _, name := range k.files.Names() {
		if t, ok := k.unclaimed[name]; ok {
			return fmt.Errorf("%s: tensor %q has no place in the %s model that %s describes, which would compute something else without it",
				t.Path, name, c.Family, configFile)
		}
	}
	return nil
}

// claim checks the tensors that hold want, and enters its matrices.
func (k *Checkpoint) claim(want storedTensor, c Config) error {
	switch {
	case want.format == kernels.MXFP4:
		return k.claimMXFP4(want)
	case packing.IsBitsandbytes(k.files, want.name):
		return k.claimNF4(want)
	}
	t, err := k.take(want.name, want.shape)
	switch {
	case err != nil:
		return err
	case !t.IsFloat():
		return fmt.Errorf("%s: tensor %q has type %v: use the model's bf16, fp16 or fp32 release", t.Path, want.name, t.DType)
	case want.format == kernels.Plain:
		k.rounded[t.DType] = true
	case c.Unpacked != nil && !strings.Contains(want.name, ".experts."):
		return fmt.Errorf("%s: tensor %q is not packed, though %s says so: add %q to its llm_int8_skip_modules",
			t.Path, want.name, configFile, strings.TrimSuffix(want.name, ".weight"))
	}
	if want.fusion != nil {
		k.splitExperts(t, want.fusion)
	} else {
		rows, cols := want.matrixShape()
		k.matrices[want.name] = storedMatrix{rows: rows, cols: cols, decoder: floats{t}}
	}
	return nil
}

func (k *Checkpoint) claimNF4(want storedTensor) error {
	w, err := packing.OpenNF4(k.files, want.name)
	if err != nil {
		return err
	}
	if shape := []int{w.Rows, w.Cols}; !slices.Equal(shape, want.shape) {
		return errShape(k.dir, want.name, shape, want.shape)
	}
	for _, name := range w.Tensors {
		delete(k.unclaimed, name)
	}
	k.matrices[want.name] = storedMatrix{rows: w.Rows, cols: w.Cols, decoder: w, format: kernels.NF4, packed: w}
	return nil
}

// take returns an unclaimed tensor that must have the given shape.
func (k *Checkpoint) take(name string, shape []int) (safetensors.Tensor, error) {
	t, ok := k.unclaimed[name]
	delete(k.unclaimed, name)
	switch {
	case !ok:
		return t, fmt.Errorf("%s: tensor %q is missing: %s", k.dir, name, k.whyMissing(name))
	case !slices.Equal(t.Shape, shape):
		return t, errShape(t.Path, name, t.Shape, shape)
	}
	return t, nil
}

func (k *Checkpoint) whyMissing(name string) string {
	has := func(name string) bool { _, ok := k.files.Tensor(name); return ok }
	switch {
	case name == tensorname.Head:
		return "if the model uses its embedding as the head, set tie_word_embeddings to true in " + configFile
	case has(name + blocksSuffix):
		return "the experts are in MXFP4, so " + configFile + " needs a quantization_config with the quant_method mxfp4"
	case has(strings.TrimSuffix(name, blocksSuffix)):
		return "the experts are not in MXFP4, so remove quantization_config from " + configFile
	case has(tensorname.Parent(name) + "linear.weight"):
		return "the experts were rearranged for bitsandbytes, so use the model's MXFP4 or bf16 release"
	}
	return "the weights are incomplete or do not belong to this " + configFile
}

func errShape(path, name string, got, want []int) error {
	return fmt.Errorf("%s: tensor %q has shape %v, but %s gives %v", path, name, got, configFile, want)
}

// tieHead leaves the shared matrix under the embedding's name. It may be stored under either or both.
func (k *Checkpoint) tieHead() error {
	output, hasOutput := k.unclaimed[tensorname.Head]
	if !hasOutput {
		return nil
	}
	delete(k.unclaimed, tensorname.Head)
	input, hasInput := k.unclaimed[tensorname.Embedding]
	if !hasInput {
		k.unclaimed[tensorname.Embedding] = output
		return nil
	}
	if alike, err := storedAlike(input, output); err != nil || alike {
		return err
	}
	return fmt.Errorf("%s: tensor %q differs from %q, though %s ties them: set tie_word_embeddings to false to use both",
		output.Path, tensorname.Head, tensorname.Embedding, configFile)
}

func storedAlike(a, b safetensors.Tensor) (bool, error) {
	if a.DType != b.DType || !slices.Equal(a.Shape, b.Shape) {
		return false, nil
	}
	var pieceA, pieceB []byte
	for first := 0; first < a.Len(); first += pieceValues {
		count := min(pieceValues, a.Len()-first)
		var errA, errB error
		pieceA, errA = a.Slice(first, count).Read(pieceA)
		pieceB, errB = b.Slice(first, count).Read(pieceB)
		if err := cmp.Or(errA, errB); err != nil || !bytes.Equal(pieceA, pieceB) {
			return false, err
		}
	}
	return true, nil
}

func (k *Checkpoint) roundedTypes() (types []string) {
	if k.rounded[safetensors.F16] {
		types = append(types, "fp16")
	}
	if k.rounded[safetensors.F32] {
		types = append(types, "fp32")
	}
	return types
}
