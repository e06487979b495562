package transformer

import (
	"math"

	"lockstep/kernels"
)

// angleTable holds RoPE's cosines and sines. It is filled as positions are reached, so that a long
// context costs nothing at start-up.
type angleTable struct {
	table       kernels.Tensor
	frequencies []float32
	scale       float32
	filled      int
}

// angleBlock is the number of positions that are filled at a time.
const angleBlock = 256

// Prepare readies the model for f. Call it before the forest's pass, and outside a graph capture.
func (m *Model) Prepare(f *kernels.Forest) {
	positions := 0
	for _, s := range f.Segments {
		positions = max(positions, s.Pos+len(s.Tokens))
	}
	if positions > m.angles.filled {
		m.angles.fill(m.device, min(kernels.RoundUp(positions, angleBlock), m.angles.table.Rows))
	}
}

func (t *angleTable) fill(device kernels.Backend, positions int) {
	rows := t.table.SliceRows(t.filled, positions-t.filled)
	values := make([]float32, rows.Rows*rows.Cols)
	for row := range rows.Rows {
		cosines := values[row*rows.Cols:]
		sines := cosines[len(t.frequencies):]
		for i, frequency := range t.frequencies {
			// Transformers rounds the angle to fp32 too, and the models were trained that way.
			angle := float32(float32(t.filled+row) * frequency)
			sin, cos := math.Sincos(float64(angle))
			cosines[i], sines[i] = float32(cos)*t.scale, float32(sin)*t.scale
		}
	}
	device.Upload(rows.Buffer(), kernels.Bytes(values))
	t.filled = positions
}
