package model

import (
	"encoding/binary"
	"slices"

	"lockstep/kernels"
)

// Source provides the frozen weights of a model, by their Hugging Face names. An expert's are named as in
// Qwen3-MoE's release, such as model.layers.0.mlp.experts.5.up_proj.weight, in every family.
type Source interface {
	// Read passes a tensor to use, in pieces of whole rows from the first row on. A piece is row-major
	// little-endian bf16, may be unaligned, and is valid only during the call. A vector has one row and
	// comes in one piece.
	Read(name string, rows, cols int, use func(firstRow int, bf16 []byte)) error
	// ReadPacked is Read for a matrix in a packed format, laid out as Backend.UploadPacked takes it.
	ReadPacked(name string, f kernels.Format, rows, cols int, use func(firstRow int, codes, scales []byte)) error
}

// pieceValues is about the most that a Source holds in memory at once, unless it has to transpose an expert.
const pieceValues = 1 << 21

// rowsPerPiece is a multiple of 64, so that a back end can pack whole tiles.
func rowsPerPiece(cols int) int { return kernels.RoundUp(max(pieceValues/cols, 1), 64) }

// resize returns a slice of the given length, in buffer's memory if that is large enough.
func resize[T any](buffer []T, length int) []T { return slices.Grow(buffer[:0], length)[:length] }

// sizePacked resizes codes and scales for count weights.
func sizePacked(codes, scales []byte, f kernels.Format, count int) (_, _ []byte) {
	return resize(codes, count/2), resize(scales, count/f.Block()*f.ScaleBytes())
}

func widen(bf16 []byte) []float32 {
	values := make([]float32, len(bf16)/2)
	for i := range values {
		values[i] = kernels.FromBF16(binary.LittleEndian.Uint16(bf16[2*i:]))
	}
	return values
}

// narrow rounds values to bf16, in dst.
func narrow(dst []byte, values []float32) {
	for i, value := range values {
		binary.LittleEndian.PutUint16(dst[2*i:], kernels.ToBF16(value))
	}
}
