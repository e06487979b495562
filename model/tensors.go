package model

import (
	"lockstep/internal/packing"
	"lockstep/internal/tensorname"
	"lockstep/kernels"
	"lockstep/lora"
)

// storedTensor is a tensor that a checkpoint must have, as it is without any packing.
type storedTensor struct {
	name   string
	shape  []int
	format kernels.Format // on the device
	fusion *fusion        // if it holds all of a layer's experts
}

// storedTensors lists all tensors of a checkpoint of c, laid out as in its family's release.
func (c Config) storedTensors() []storedTensor { return c.tensors(c.Family == gptOSS) }

func (c Config) tensors(fusedExperts bool) []storedTensor {
	var list tensorList
	list.add(tensorname.Embedding, c.Vocab, c.Hidden)
	siteHasBias := []bool{c.QKVBias, c.OutBias, c.MLPBias, c.MLPBias}
	for index := range c.Layers {
		list.add(tensorname.InLayer(index, "input_layernorm.weight"), c.Hidden)
		list.add(tensorname.InLayer(index, "post_attention_layernorm.weight"), c.Hidden)
		if c.QKNorm {
			list.add(tensorname.InLayer(index, "self_attn.q_norm.weight"), c.Heads.Dim)
			list.add(tensorname.InLayer(index, "self_attn.k_norm.weight"), c.Heads.Dim)
		}
		if c.Sinks {
			list.add(tensorname.InLayer(index, "self_attn.sinks"), c.Heads.Query)
		}
		if c.Sparse(index) {
			list.addModules(kernels.Plain, c.MLPBias, lora.Projection{Name: tensorname.Router(c.Family, index), In: c.Hidden, Out: c.Mixture.Experts})
		}
		for i, site := range c.sitesOfLayer(index) {
			switch format, hasBias := c.FormatOf(site), siteHasBias[i]; {
			case site[0].Experts == 0:
				list.addModules(format, hasBias, site...)
			case fusedExperts:
				list.addFused(format, hasBias, fusion{Projection: site[0], transposed: c.Family == gptOSS})
			default:
				for expert := range site[0].Experts {
					list.addModules(format, hasBias, tensorname.PartsOfExpert(site[0], expert)...)
				}
			}
		}
	}
	list.add(tensorname.FinalNorm, c.Hidden)
	if !c.Tied {
		list.add(tensorname.Head, c.Vocab, c.Hidden)
	}
	return list
}

type tensorList []storedTensor

func (l *tensorList) add(name string, shape ...int) {
	*l = append(*l, storedTensor{name: name, shape: shape})
}

func (l *tensorList) addModules(format kernels.Format, hasBias bool, modules ...lora.Projection) {
	for _, p := range modules {
		*l = append(*l, storedTensor{name: p.Name + ".weight", shape: []int{p.Out, p.In}, format: format})
		if hasBias {
			l.add(p.Name+".bias", p.Out)
		}
	}
}

func (l *tensorList) addFused(format kernels.Format, hasBias bool, weights fusion) {
	shape := []int{weights.Experts, weights.Out, weights.In}
	if weights.transposed {
		shape[1], shape[2] = shape[2], shape[1]
	}
	*l = append(*l, storedTensor{name: weights.Name, shape: shape, format: format, fusion: &weights})
	if hasBias {
		biases := fusion{Projection: weights.Projection, biases: true}
		*l = append(*l, storedTensor{name: biases.Name + "_bias", shape: []int{biases.Experts, biases.Out}, fusion: &biases})
	}
}

// matrixShape returns the shape under which a Source knows a tensor that is not fused.
func (t storedTensor) matrixShape() (rows, cols int) {
	if len(t.shape) == 1 {
		return 1, t.shape[0]
	}
	return t.shape[0], t.shape[1]
}

// read returns the whole tensor in bf16. If the device has it packed, these are the values that it decodes.
func (t storedTensor) read(s Source) ([]uint16, error) {
	if t.fusion == nil {
		rows, cols := t.matrixShape()
		return readDecoded(s, t.name, t.format, rows, cols)
	}
	values := make([]uint16, t.fusion.Experts*t.fusion.expertLen())
	for expert, part := range t.fusion.parts() {
		own, err := readDecoded(s, part.name, t.format, part.rows, part.cols)
		if err != nil {
			return nil, err
		}
		all := values[expert*t.fusion.expertLen():]
		part.eachValue(0, len(own), func(index, stored int) { all[stored] = own[index] })
	}
	return values, nil
}

func readDecoded(s Source, name string, f kernels.Format, rows, cols int) ([]uint16, error) {
	values := make([]uint16, rows*cols)
	from := func(row int) []byte { return kernels.Bytes(values[row*cols:]) }
	if f == kernels.Plain {
		return values, s.Read(name, rows, cols, func(row int, bf16 []byte) { copy(from(row), bf16) })
	}
	var exact []float32
	return values, s.ReadPacked(name, f, rows, cols, func(row int, codes, scales []byte) {
		exact = resize(exact, 2*len(codes))
		packing.Decode(exact, f, codes, scales)
		narrow(from(row), exact)
	})
}
