package model

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

// Source provides the frozen weights of a model.
type Source interface {
	// Read passes the tensor with the given Hugging Face name to use, in pieces of whole rows from the
	// first row on. A piece is row-major little-endian bf16, may be unaligned, and is valid only during
	// the call. A vector has one row and comes in one piece.
	Read(name string, rows, cols int, use func(firstRow int, bf16 []byte)) error
}

// pieceValues is about the most that a Source holds in memory at once.
const pieceValues = 1 << 21

// rowsPerPiece is a multiple of 64, so that a back end can pack whole tiles.
func rowsPerPiece(cols int) int { return kernels.RoundUp(max(pieceValues/cols, 1), 64) }

// Checkpoint is a Source that reads safetensors files. It is for one goroutine.
type Checkpoint struct {
	files   *safetensors.Set
	tensors map[string]safetensors.Tensor

	// The piece that is being read, in bf16, and as stored if that is another type.
	piece []byte
	exact []float32
}

// OpenCheckpoint opens the weights in dir and checks that they are exactly the tensors that c needs.
// If some must be rounded to bf16, it says so once through notice, which may be nil.
func OpenCheckpoint(dir string, c Config, notice func(string)) (*Checkpoint, error) {
	files, err := safetensors.OpenModel(dir)
	if err != nil {
		return nil, err
	}
	k := &Checkpoint{files: files, tensors: map[string]safetensors.Tensor{}}
	for _, name := range files.Names() {
		// Old versions of Transformers stored these, and no version reads them.
		if !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			k.tensors[name], _ = files.Tensor(name)
		}
	}
	if err := k.check(dir, c); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	if types := k.roundedTypes(); len(types) > 0 && notice != nil {
		notice(fmt.Sprintf("the model's %s weights are rounded to bf16", strings.Join(types, " and ")))
	}
	return k, nil
}

// Close closes the files.
func (k *Checkpoint) Close() error {
	k.tensors, k.piece, k.exact = nil, nil, nil
	return k.files.Close()
}

// Read implements Source.
func (k *Checkpoint) Read(name string, rows, cols int, use func(firstRow int, bf16 []byte)) error {
	t, ok := k.tensors[name]
	if !ok || t.Len() != rows*cols || t.Shape[len(t.Shape)-1] != cols {
		return fmt.Errorf("the checkpoint has no tensor %q of %d×%d values", name, rows, cols)
	}
	step := min(rowsPerPiece(cols), rows)
	for first := 0; first < rows; first += step {
		if err := k.readPiece(t.Slice(first*cols, min(step, rows-first)*cols)); err != nil {
			return err
		}
		use(first, k.piece)
	}
	return nil
}

func (k *Checkpoint) readPiece(t safetensors.Tensor) (err error) {
	if t.DType == safetensors.BF16 {
		k.piece, err = t.Read(k.piece)
		return err
	}
	k.exact = slices.Grow(k.exact[:0], t.Len())[:t.Len()]
	if err := t.Decode(k.exact); err != nil {
		return err
	}
	k.piece = slices.Grow(k.piece[:0], 2*t.Len())
	for _, value := range k.exact {
		k.piece = binary.LittleEndian.AppendUint16(k.piece, kernels.ToBF16(value))
	}
	return nil
}

func (k *Checkpoint) check(dir string, c Config) error {
	if c.Tied {
		if err := k.tieHead(); err != nil {
			return err
		}
	}
	needed := map[string]bool{}
	for _, want := range c.storedTensors() {
		needed[want.name] = true
		t, ok := k.tensors[want.name]
		switch {
		case !ok && want.name == headTensor:
			return fmt.Errorf("%s: tensor %q is missing: if the model uses its embedding as the head, set tie_word_embeddings to true in %s",
				dir, want.name, configFile)
		case !ok:
			return fmt.Errorf("%s: tensor %q is missing: the weights are incomplete or do not belong to this %s", dir, want.name, configFile)
		case !t.IsFloat():
			return fmt.Errorf("%s: tensor %q has type %v: use the model's bf16, fp16 or fp32 release", t.Path, want.name, t.DType)
		case !slices.Equal(t.Shape, want.shape):
			return fmt.Errorf("%s: tensor %q has shape %v, but %s gives %v", t.Path, want.name, t.Shape, configFile, want.shape)
		}
	}
	for _, name := range k.files.Names() {
		if t, ok := k.tensors[name]; ok && !needed[name] {
			return fmt.Errorf("%s: tensor %q has no place in the %s model that %s describes, which would compute something else without it",
				t.Path, name, c.Family, configFile)
		}
	}
	return nil
}

// tieHead leaves the shared matrix under the embedding's name. It may be stored under either or both.
func (k *Checkpoint) tieHead() error {
	output, hasOutput := k.tensors[headTensor]
	if !hasOutput {
		return nil
	}
	delete(k.tensors, headTensor)
	input, hasInput := k.tensors[embeddingTensor]
	if !hasInput {
		k.tensors[embeddingTensor] = output
		return nil
	}
	if alike, err := storedAlike(input, output); err != nil || alike {
		return err
	}
	return fmt.Errorf("%s: tensor %q differs from %q, though %s ties them: set tie_word_embeddings to false to use both",
		output.Path, headTensor, embeddingTensor, configFile)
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

func (k *Checkpoint) roundedTypes() []string {
	var types []string
	for _, t := range k.tensors {
		switch t.DType {
		case safetensors.F16:
			types = append(types, "fp16")
		case safetensors.F32:
			types = append(types, "fp32")
		}
	}
	slices.Sort(types)
	return slices.Compact(types)
}
