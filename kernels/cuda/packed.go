package cuda

// #include "experts.h"
import "C"

import "lockstep/kernels"

// scaleWord is the granularity of a row of scales on the device: the least that an asynchronous copy takes.
const scaleWord = 4

// packedLayout has the bytes of one row of a packed matrix. All codes come first, and then all scales.
type packedLayout struct {
	codes, scales, paddedScales int
}

func layoutOf(f kernels.Format, cols int) packedLayout {
	require(f != kernels.Plain && cols > 0 && cols%f.Block() == 0, "a packed %v matrix of %d columns", f, cols)
	scales := cols / f.Block() * f.ScaleBytes()
	return packedLayout{codes: cols / 2, scales: scales, paddedScales: kernels.RoundUp(scales, scaleWord)}
}

func (l packedLayout) bytes(rows int) int { return rows * (l.codes + l.paddedScales) }

// split returns the memory of w's codes, and of its scales.
func (l packedLayout) split(w kernels.Matrix) (codes, scales kernels.Buffer) {
	return w.Buf.Slice(0, w.Rows*l.codes), w.Buf.Slice(w.Rows*l.codes, w.Rows*l.paddedScales)
}

func (l packedLayout) pad(scales []byte) []byte {
	if l.paddedScales == l.scales {
		return scales
	}
	padded := make([]byte, len(scales)/l.scales*l.paddedScales)
	for row := range len(scales) / l.scales {
		copy(padded[row*l.paddedScales:], scales[row*l.scales:][:l.scales])
	}
	return padded
}

func (b *backend) UploadPacked(w kernels.Matrix, firstRow int, codes, scales []byte) {
	l := layoutOf(w.Format, w.Cols)
	rows := len(codes) / l.codes
	require(len(codes) == rows*l.codes && len(scales) == rows*l.scales && firstRow >= 0 && firstRow+rows <= w.Rows,
		"UploadPacked of %d bytes of codes and %d of scales at row %d of a %d×%d %v matrix",
		len(codes), len(scales), firstRow, w.Rows, w.Cols, w.Format)
	allCodes, allScales := l.split(w)
	b.Upload(allCodes.Slice(firstRow*l.codes, len(codes)), codes)
	b.Upload(allScales.Slice(firstRow*l.paddedScales, rows*l.paddedScales), l.pad(scales))
}

func packedMatrix(name string, w kernels.Matrix) C.PackedMatrix {
	require(w.Buf.Addr != 0 && w.Buf.Addr%vectorBytes == 0, "%s is %+v, and must start at a multiple of %d", name, w, vectorBytes)
	l := layoutOf(w.Format, w.Cols)
	codes, scales := l.split(w)
	packed := C.PackedMatrix{
		codes: C.uint64_t(codes.Addr), code_stride: C.int(l.codes),
		scales: C.uint64_t(scales.Addr), scale_stride: C.int(l.paddedScales),
		rows: C.int(w.Rows), cols: C.int(w.Cols),
		exponent_scales: flag(w.Format == kernels.MXFP4),
	}
	for i, level := range w.Format.Levels() {
		packed.levels[i] = C.float(level)
	}
	return packed
}

// packedShared is shared for a packed right operand, whose stages are followed by two decoded tiles.
func (t tile) packedShared() int {
	stage := t.rows*t.depth*kernels.BF16.Size() + t.cols*t.depth/C.kPieceWeights*C.kPieceBytes
	return t.stages*stage + 2*t.cols*t.depth*kernels.BF16.Size()
}

func packedEntries(prefix string, tiles ...tile) []entry {
	var entries []entry
	for _, t := range tiles {
		entries = append(entries, entry{"packed_" + prefix + t.name, C.kThreads, t.packedShared()})
	}
	return entries
}
