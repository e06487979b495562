package packing

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

const stateSuffix = ".quant_state.bitsandbytes__"

// StoredNF4 is a matrix as bitsandbytes saves it. It can be read until its files are closed.
//
// The file has the earlier code of a byte in its high half, and blocks that run on from one row to the next.
type StoredNF4 struct {
	Rows, Cols int
	Tensors    []string // the names of all that belong to it

	state                       quantState
	codes, absmax, nestedAbsmax safetensors.Tensor
	nestedLevels                [256]float32
}

// IsBitsandbytes reports whether bitsandbytes stored the named weight in four bits.
func IsBitsandbytes(files *safetensors.Set, name string) bool {
	_, nf4 := files.Tensor(name + stateSuffix + "nf4")
	_, fp4 := files.Tensor(name + stateSuffix + "fp4")
	return nf4 || fp4
}

// OpenNF4 checks that the tensors of the named weight are complete and fit each other.
func OpenNF4(files *safetensors.Set, name string) (*StoredNF4, error) {
	codes, ok := files.Tensor(name)
	if !ok {
		return nil, fmt.Errorf("tensor %q is missing: download or save the model again", name)
	}
	w := &StoredNF4{Tensors: []string{name}, codes: codes.Bytes()} // bnb_4bit_quant_storage may give them any type
	for _, step := range []func(*safetensors.Set) error{w.openState, w.openCodes, w.openScales} {
		if err := step(files); err != nil {
			return nil, fmt.Errorf("%s: tensor %q %w: download it again, or use the 16-bit release with model.quantize: nf4", codes.Path, name, err)
		}
	}
	return w, nil
}

func (w *StoredNF4) openState(files *safetensors.Set) error {
	name := w.Tensors[0] + stateSuffix + "nf4"
	t, ok := files.Tensor(name)
	if !ok {
		t, ok = files.Tensor(w.Tensors[0] + stateSuffix + "fp4") // for parseState to refuse by name
	}
	if !ok || t.Bytes().Len() > maxStateBytes {
		return fmt.Errorf("has no quant_state of at most %d bytes", maxStateBytes)
	}
	text, err := t.Read(nil)
	if err != nil {
		return fmt.Errorf("cannot be read (%w)", err)
	}
	if w.state, err = parseState(text); err != nil {
		return err
	}
	w.Rows, w.Cols, w.Tensors = w.state.Shape[0], w.state.Shape[1], append(w.Tensors, name)
	return nil
}

func (w *StoredNF4) openCodes(files *safetensors.Set) error {
	if want := pieces(w.Rows*w.Cols, 2); w.codes.Len() != want {
		return fmt.Errorf("has %d bytes, but %d×%d weights take %d", w.codes.Len(), w.Rows, w.Cols, want)
	}
	var levels [16]float32
	if err := w.readTable(levels[:], files, "quant_map"); err != nil {
		return err
	}
	if levels != kernels.NF4.Levels() {
		return fmt.Errorf("has a quant_map that is not that of %v", kernels.NF4)
	}
	return nil
}

func (w *StoredNF4) openScales(files *safetensors.Set) (err error) {
	blocks := pieces(w.Rows*w.Cols, w.state.Block)
	if !w.state.nested() {
		w.absmax, err = w.part(files, "absmax", safetensors.F32, blocks)
		return err
	}
	var nestedErr error
	w.absmax, err = w.part(files, "absmax", safetensors.U8, blocks)
	w.nestedAbsmax, nestedErr = w.part(files, "nested_absmax", safetensors.F32, pieces(blocks, w.state.NestedBlock))
	return cmp.Or(err, nestedErr, w.readTable(w.nestedLevels[:], files, "nested_quant_map"))
}

// part finds one of the weight's tensors, and adds it to Tensors.
func (w *StoredNF4) part(files *safetensors.Set, suffix string, dtype safetensors.DType, length int) (safetensors.Tensor, error) {
	name := w.Tensors[0] + "." + suffix
	t, ok := files.Tensor(name)
	if !ok || t.DType != dtype || t.Len() != length {
		return t, fmt.Errorf("has no %s of %d %v values", suffix, length, dtype)
	}
	w.Tensors = append(w.Tensors, name)
	return t, nil
}

func (w *StoredNF4) readTable(dst []float32, files *safetensors.Set, suffix string) error {
	t, err := w.part(files, suffix, safetensors.F32, len(dst))
	if err != nil {
		return err
	}
	if err := t.Decode(dst); err != nil {
		return fmt.Errorf("cannot be read (%w)", err)
	}
	return nil
}

// Read sets codes and scales to whole blocks of kernels.NF4. first, a multiple of the block, is the index of
// their first weight in row-major order. If the matrix ends inside the last block, the codes past its end are not set.
func (w *StoredNF4) Read(codes, scales []byte, first int) error {
	checkSizes(kernels.NF4, 2*len(codes), codes, scales)
	if first%nf4Block != 0 || first+2*len(codes) > kernels.RoundUp(w.Rows*w.Cols, nf4Block) {
		panic(fmt.Sprintf("packing: %d weights from %d of %d×%d", 2*len(codes), first, w.Rows, w.Cols))
	}
	stored, err := w.codes.Slice(first/2, min(len(codes), w.codes.Len()-first/2)).Read(codes)
	if err != nil {
		return err
	}
	for i, pair := range stored {
		codes[i] = bits.RotateLeft8(pair, 4)
	}
	// A stored block may be several of ours.
	firstBlock := first / w.state.Block
	absmax, err := w.readAbsmax(firstBlock, pieces(first+2*len(codes), w.state.Block)-firstBlock)
	if err != nil {
		return err
	}
	for b := range len(scales) / nf4ScaleBytes {
		scale := absmax[(first+b*nf4Block)/w.state.Block-firstBlock]
		binary.LittleEndian.PutUint32(scales[b*nf4ScaleBytes:], math.Float32bits(scale))
	}
	return nil
}

// readAbsmax returns the scales of count stored blocks.
func (w *StoredNF4) readAbsmax(first, count int) ([]float32, error) {
	absmax := make([]float32, count)
	if !w.state.nested() {
		return absmax, w.absmax.Slice(first, count).Decode(absmax)
	}
	block := w.state.NestedBlock
	nested := make([]float32, pieces(first+count, block)-first/block)
	codes, err := w.absmax.Slice(first, count).Read(nil)
	if err := cmp.Or(err, w.nestedAbsmax.Slice(first/block, len(nested)).Decode(nested)); err != nil {
		return nil, err
	}
	for i, code := range codes {
		// The conversion keeps the compiler from fusing the two roundings into one.
		absmax[i] = float32(w.nestedLevels[code]*nested[(first+i)/block-first/block]) + *w.state.NestedOffset
	}
	return absmax, nil
}

// Decode sets dst to the weights from index first on, which need not be whole blocks.
func (w *StoredNF4) Decode(dst []float32, first int) error {
	if first < 0 || first+len(dst) > w.Rows*w.Cols {
		panic(fmt.Sprintf("packing: %d weights from %d of %d×%d", len(dst), first, w.Rows, w.Cols))
	}
	skipped := first % nf4Block
	blocks := pieces(skipped+len(dst), nf4Block)
	codes, scales := make([]byte, blocks*nf4Block/2), make([]byte, blocks*nf4ScaleBytes)
	if err := w.Read(codes, scales, first-skipped); err != nil {
		return err
	}
	weights := make([]float32, blocks*nf4Block)
	Decode(weights, kernels.NF4, codes, scales)
	copy(dst, weights[skipped:])
	return nil
}

// pieces returns how many of the given size it takes to hold count.
func pieces(count, size int) int { return (count + size - 1) / size }
