//go:build gorgonia

// Command gorgonia runs Lockstep's LoRA matmul and attention on memory that belongs to gorgonia.org/cu.
// docs/kernels.md says how to build it.
package main

import (
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	"gorgonia.org/cu"

	"lockstep/kernels"
)

// One sequence goes through one layer's attention, with an adapter on its queries, keys and values.
const (
	tokens     = 80 // which take two pages
	hidden     = 128
	queryHeads = 4
	kvHeads    = 2
	headDim    = 64
	queryWidth = queryHeads * headDim
	kvWidth    = kvHeads * headDim
	qkvWidth   = queryWidth + 2*kvWidth
	rank       = 16
	loraScale  = 2
	ropeBase   = 10000
)

// inputs and outputs hold row-major bf16 values.
type inputs struct {
	x, weight []uint16
	adapter   []uint16 // for each part, A and then B
	offsets   []int32  // of each part in adapter
}

type outputs struct {
	qkv, rotated, attended []uint16
}

func partWidths() [kernels.MaxParts]int { return [...]int{queryWidth, kvWidth, kvWidth} }

func randomInputs() inputs {
	random := rand.New(rand.NewPCG(1, 2))
	normal := func(count int, deviation float64) []uint16 {
		values := make([]uint16, count)
		for i := range values {
			values[i] = kernels.ToBF16(float32(deviation * random.NormFloat64()))
		}
		return values
	}
	in := inputs{x: normal(tokens*hidden, 1), weight: normal(qkvWidth*hidden, 0.1)}
	for _, width := range partWidths() {
		in.offsets = append(in.offsets, int32(len(in.adapter)))
		in.adapter = append(in.adapter, normal(rank*(hidden+width), 0.08)...)
	}
	return in
}

func ropeTable() []float32 {
	table := make([]float32, tokens*headDim)
	for position := range tokens {
		for i := range headDim / 2 {
			sin, cos := math.Sincos(float64(position) * math.Pow(ropeBase, -2*float64(i)/headDim))
			table[position*headDim+i] = float32(cos)
			table[position*headDim+headDim/2+i] = float32(sin)
		}
	}
	return table
}

func attend(d *device, in inputs) (outputs, error) {
	heads := kernels.Heads{Query: queryHeads, KV: kvHeads, Dim: headDim}
	x := d.upload(kernels.BF16, tokens, kernels.Bytes(in.x))
	rope := kernels.Rope{Table: d.upload(kernels.F32, tokens, kernels.Bytes(ropeTable()))}
	adapter := kernels.Adapter{
		Weights: d.upload(kernels.BF16, 1, kernels.Bytes(in.adapter)),
		Offsets: d.upload(kernels.I32, 1, kernels.Bytes(in.offsets)),
		Rank:    rank,
		Scale:   loraScale,
	}
	weight := kernels.Matrix{Buf: d.alloc(d.ops.MatrixBytes(kernels.Plain, qkvWidth, hidden)), Rows: qkvWidth, Cols: hidden}
	u := d.tensor(kernels.BF16, tokens, kernels.MaxParts*rank)
	qkv := d.tensor(kernels.BF16, tokens, qkvWidth)
	rotated := d.tensor(kernels.BF16, tokens, qkvWidth)
	pages := d.tensor(kernels.BF16, 2, heads.PageWidth())
	attended := d.tensor(kernels.BF16, tokens, queryWidth)
	// The ops have a stream of their own, which does not wait for cu's copies.
	if err := errors.Join(d.err, cu.Synchronize()); err != nil {
		return outputs{}, err
	}

	plan, err := d.ops.NewPlan(kernels.Limits{
		Heads: heads, Width: qkvWidth, Context: tokens, Rows: tokens, Segments: 1, Adapters: 1, Rank: rank,
		ForwardOnly: true,
	})
	if err != nil {
		return outputs{}, err
	}
	defer plan.Free()
	plan.Load(&kernels.Forest{
		Segments: []kernels.Segment{{Parent: kernels.None, Tokens: make([]int32, tokens), Pages: []int32{0, 1}}},
		Adapters: []kernels.Adapter{adapter},
	})
	d.ops.UploadMatrix(weight, 0, kernels.Bytes(in.weight)) // only the back end knows a Matrix's layout
	d.ops.Linear(qkv, u, x, kernels.Linear{Weight: weight, Site: kernels.Site{Widths: partWidths()}}, plan)
	d.ops.RopeStore(rotated, pages, qkv, rope, plan)
	d.ops.Attention(attended, kernels.Tensor{}, rotated, pages, kernels.Focus{}, plan)
	// Nor do cu's copies wait for the ops.
	if err := d.ops.Sync(); err != nil {
		return outputs{}, err
	}

	var out outputs
	var errs [3]error
	out.qkv, errs[0] = download(qkv)
	out.rotated, errs[1] = download(rotated)
	out.attended, errs[2] = download(attended)
	return out, errors.Join(errs[:]...)
}

func main() {
	d, err := openDevice(0)
	if err != nil {
		log.Fatal(err)
	}
	name := d.ops.Info().Name
	out, err := attend(d, randomInputs())
	if err = errors.Join(err, d.close()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: the last token's output begins with", name)
	for _, bits := range out.attended[(tokens-1)*queryWidth:][:4] {
		fmt.Printf(" %.3f", kernels.FromBF16(bits))
	}
	fmt.Println()
}
