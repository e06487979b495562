package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/mat"
)

// lowRank is an adapter at one site.
type lowRank struct {
	rank  int
	scale float64
	parts []adaptedPart
}

type adaptedPart struct {
	index        int // among the site's parts
	first, width int // its outputs
	offset       int // of its block in the flat weights
	a, b         *mat.Dense
}

// addProduct adds scale·a·b to e. The norms of a row and a column bound the magnitude of their terms.
func (e estimate) addProduct(scale float64, a, b mat.Matrix) {
	var term mat.Dense
	term.Mul(a, b)
	term.Scale(scale, &term)
	e.value.Add(e.value, &term)
	term.Outer(math.Abs(scale)*sumError(shapeOf(a).cols), rowNorms(a), rowNorms(b.T()))
	e.slack.Add(e.slack, &term)
}

func rowNorms(m mat.Matrix) *mat.VecDense {
	s := shapeOf(m)
	norms := mat.NewVecDense(s.rows, nil)
	row := mat.NewVecDense(s.cols, nil)
	for i := range s.rows {
		mat.Row(row.RawVector().Data, i, m)
		norms.SetVec(i, math.Sqrt(mat.Dot(row, row)))
	}
	return norms
}

func product(scale float64, a, b mat.Matrix) estimate {
	e := newEstimate(shapeOf(a).rows, shapeOf(b).cols)
	e.addProduct(scale, a, b)
	return e
}

// settle turns the estimate of a part's u or du into the values from which the oracle goes on.
type settle func(p adaptedPart, want estimate) *mat.Dense

// baseLinear returns x·Wᵀ + bias. bias may be nil.
func baseLinear(x, w, bias *mat.Dense) estimate {
	dst := product(1, x, w.T())
	if bias != nil {
		ones := mapped(mat.NewDense(shapeOf(x).rows, 1, nil), func(float64) float64 { return 1 })
		dst.addProduct(1, ones, bias)
	}
	return dst
}

// forward adds the adapter's share to dst.
func (l lowRank) forward(dst estimate, x *mat.Dense, u settle) {
	for _, p := range l.parts {
		dst.cols(p.first, p.width).addProduct(1, u(p, product(l.scale, x, p.a.T())), p.b)
	}
}

// backward adds the adapter's share to dx, and its own gradient to grad, which is one flat row.
func (l lowRank) backward(dx, grad estimate, dy, u, x *mat.Dense, settleDU settle) {
	inputs := shapeOf(x).cols
	for _, p := range l.parts {
		dyPart := colsOf(dy, p.first, p.width)
		du := settleDU(p, product(l.scale, dyPart, p.b.T()))
		dx.addProduct(1, du, p.a)
		grad.block(p.offset, l.rank, inputs).addProduct(1, du.T(), x)
		grad.block(p.offset+l.rank*inputs, l.rank, p.width).addProduct(1, colsOf(u, p.index*l.rank, l.rank).T(), dyPart)
	}
}

func (e estimate) block(offset, rows, cols int) estimate {
	return estimate{blockOf(e.value, offset, rows, cols), blockOf(e.slack, offset, rows, cols)}
}

// blockOf views a piece of a flat row as a matrix.
func blockOf(flat *mat.Dense, offset, rows, cols int) *mat.Dense {
	return mat.NewDense(rows, cols, flat.RawRowView(0)[offset:offset+rows*cols])
}
