package transformer

import (
	"cmp"
	"encoding/binary"

	"lockstep/internal/tensorname"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// loader lays the weights out in an arena and, if it has a source, fills them. Its first error sticks.
type loader struct {
	device kernels.Backend
	config model.Config
	arena  *kernels.Arena
	source model.Source
	err    error
}

// filling reports whether there is anything to read.
func (l *loader) filling() bool { return l.source != nil && l.err == nil }

func (l *loader) layOut(context int) *Model {
	c := l.config
	m := &Model{device: l.device, config: c}
	m.angles = angleTable{
		table: l.arena.Tensor(kernels.F32, context, c.Heads.Dim), frequencies: c.RopeFrequencies, scale: cmp.Or(c.RopeScale, 1),
	}
	table := l.padded(tensorname.Embedding, c.Vocab)
	m.embedding = table.FirstRows(c.Vocab)
	sites := c.Sites()
	for layer := range c.Layers {
		m.blocks = append(m.blocks, l.block(layer, sites, m.angles.table))
	}
	m.finalNorm = l.vector(tensorname.FinalNorm, c.Hidden)
	if !c.Tied {
		table = l.padded(tensorname.Head, c.Vocab)
	}
	m.head.Weight = table.FirstRows(c.Vocab)
	m.adaptedHead = kernels.Linear{Weight: table, Site: kernels.Site{Index: len(sites) - 1, Widths: [kernels.MaxParts]int{table.Rows}}}
	return m
}

func (l *loader) block(layer int, sites []lora.Site, angles kernels.Tensor) block {
	c := l.config
	first := layer * (len(sites) - 1) / c.Layers // all layers have equally many sites, and the head's comes last
	b := block{
		attentionNorm: l.vector(tensorname.InLayer(layer, "input_layernorm.weight"), c.Hidden),
		mlpNorm:       l.vector(tensorname.InLayer(layer, "post_attention_layernorm.weight"), c.Hidden),
		rope:          kernels.Rope{Table: angles, Eps: c.Eps},
		qkv:           l.linear(sites, first, c.QKVBias),
		out:           l.linear(sites, first+1, c.OutBias),
		mlp:           l.mlp(layer, sites, first+2),
	}
	if c.QKNorm {
		b.rope.QueryNorm = l.vector(tensorname.InLayer(layer, "self_attn.q_norm.weight"), c.Heads.Dim)
		b.rope.KeyNorm = l.vector(tensorname.InLayer(layer, "self_attn.k_norm.weight"), c.Heads.Dim)
	}
	if c.Windows != nil {
		b.focus.Window = c.Windows[layer]
	}
	if c.Sinks {
		b.focus.Sinks = l.vector(tensorname.InLayer(layer, "self_attn.sinks"), c.Heads.Query)
	}
	return b
}

func (l *loader) mlp(layer int, sites []lora.Site, first int) mlp {
	c := l.config
	if !c.Sparse(layer) {
		return &denseMLP{device: l.device, gateUp: l.linear(sites, first, c.MLPBias), down: l.linear(sites, first+1, c.MLPBias)}
	}
	return &sparseMLP{
		device:    l.device,
		router:    l.router(tensorname.Router(c.Family, layer)),
		normalise: c.NormaliseRoutes,
		gate:      kernels.Gate{Slots: c.Mixture.Active, Limit: c.GateLimit, Sharpness: c.GateSharpness},
		gateUp:    l.experts(sites, first),
		down:      l.experts(sites, first+1),
	}
}

// linear stacks the parts of a site into one matmul.
func (l *loader) linear(sites []lora.Site, index int, hasBias bool) kernels.Linear {
	site, linear := sites[index], kernels.Linear{Site: kernels.Site{Index: index}}
	outputs := 0
	for i, part := range site {
		linear.Site.Widths[i] = part.Out
		outputs += part.Out
	}
	linear.Weight = l.matrices(1, l.config.FormatOf(site), outputs, site[0].In).First
	if hasBias {
		linear.Bias = l.arena.Tensor(kernels.F32, 1, outputs)
	}
	l.fillParts(linear.Weight, linear.Bias, site)
	return linear
}

func (l *loader) experts(sites []lora.Site, index int) kernels.Experts {
	all := sites[index][0]
	e := kernels.Experts{
		Weights: l.matrices(all.Experts, l.config.FormatOf(sites[index]), all.Out, all.In),
		Site:    kernels.Site{Index: index, Widths: [kernels.MaxParts]int{all.Out}},
	}
	if l.config.MLPBias {
		e.Bias = l.arena.Tensor(kernels.F32, all.Experts, all.Out)
	}
	for expert := 0; expert < all.Experts && l.filling(); expert++ {
		l.fillParts(e.Weights.At(expert), e.Bias.SliceRows(expert, 1), tensorname.PartsOfExpert(all, expert))
	}
	return e
}

func (l *loader) router(name string) kernels.Linear {
	experts := l.config.Mixture.Experts
	router := kernels.Linear{Weight: l.padded(name+".weight", experts)}
	if l.config.MLPBias {
		router.Bias = l.arena.Tensor(kernels.F32, 1, router.Weight.Rows)
		l.fillVector(router.Bias, name+".bias", experts)
	}
	return router
}

// padded loads a matrix that reads hidden rows, with zeros after its own rows up to a multiple of Align.
func (l *loader) padded(name string, rows int) kernels.Matrix {
	w := l.matrices(1, kernels.Plain, kernels.RoundUp(rows, kernels.Align), l.config.Hidden).First
	l.fillRows(w, 0, rows, name)
	if l.filling() && w.Rows > rows {
		l.device.UploadMatrix(w, rows, kernels.Bytes(make([]uint16, (w.Rows-rows)*w.Cols)))
	}
	return w
}

func (l *loader) matrices(count int, f kernels.Format, rows, cols int) kernels.Stack {
	s := kernels.Stack{First: kernels.Matrix{Rows: rows, Cols: cols, Format: f}, Count: count}
	s.First.Buf.Size = l.device.MatrixBytes(f, rows, cols)
	s.First.Buf.Addr = l.arena.Take(count * s.Stride()).Addr
	return s
}

func (l *loader) vector(name string, width int) kernels.Tensor {
	vector := l.arena.Tensor(kernels.F32, 1, width)
	l.fillVector(vector, name, width)
	return vector
}

// fillParts sets w, and bias unless it is absent, to those of the parts, one after another.
func (l *loader) fillParts(w kernels.Matrix, bias kernels.Tensor, parts []lora.Projection) {
	first := 0
	for _, part := range parts {
		l.fillRows(w, first, part.Out, part.Name+".weight")
		if !bias.Absent() {
			l.fillVector(bias.SliceCols(first, part.Out), part.Name+".bias", part.Out)
		}
		first += part.Out
	}
}

func (l *loader) fillRows(dst kernels.Matrix, first, count int, name string) {
	switch {
	case !l.filling():
	case dst.Format == kernels.Plain:
		l.err = l.source.Read(name, count, dst.Cols, func(row int, values []byte) { l.device.UploadMatrix(dst, first+row, values) })
	default:
		l.err = l.source.ReadPacked(name, dst.Format, count, dst.Cols, func(row int, codes, scales []byte) {
			l.device.UploadPacked(dst, first+row, codes, scales)
		})
	}
}

// fillVector sets dst to a vector of the given width, and then zeros.
func (l *loader) fillVector(dst kernels.Tensor, name string, width int) {
	if l.filling() {
		l.err = l.source.Read(name, 1, width, func(_ int, values []byte) {
			vector := make([]float32, dst.Cols)
			for i := range width {
				vector[i] = kernels.FromBF16(binary.LittleEndian.Uint16(values[2*i:]))
			}
			l.device.Upload(dst.Buffer(), kernels.Bytes(vector))
		})
	}
}
