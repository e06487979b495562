package emulator

import (
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"math/rand/v2"
	"strings"
	"testing"

	"lockstep/kernels"
)

// instructionCase is PTX that sets d from a, b and c, with the same thing in Go. It may use the 64-bit
// registers w and v, the 16-bit h and l, and the predicates p and q.
type instructionCase struct {
	ptx  string
	want func(a, b, c uint32) uint32
}

func truth(holds bool) uint32 {
	if holds {
		return 1
	}
	return 0
}

func integerCases() []instructionCase {
	wide := func(a uint32) int64 { return int64(int32(a)) }
	return []instructionCase{
		{"mad.lo.s32 d, a, b, c", func(a, b, c uint32) uint32 { return a*b + c }},
		{"mul.hi.u32 d, a, b", func(a, b, _ uint32) uint32 { return uint32(uint64(a) * uint64(b) >> 32) }},
		{"mul.wide.s32 w, a, b; mov.b64 {_, d}, w", func(a, b, _ uint32) uint32 { return uint32(wide(a) * wide(b) >> 32) }},
		{"mov.b64 w, {a, b}; mul.hi.u64 w, w, w; cvt.u32.u64 d, w", func(a, b, _ uint32) uint32 {
			high, _ := bits.Mul64(uint64(b)<<32|uint64(a), uint64(b)<<32|uint64(a))
			return uint32(high)
		}},
		{"mov.b32 {l, h}, a; mul.wide.s16 d, l, h", func(a, _, _ uint32) uint32 { return uint32(int32(int16(a)) * (int32(a) >> 16)) }},
		{"add.sat.s32 d, a, b", func(a, b, _ uint32) uint32 { return uint32(min(max(wide(a)+wide(b), math.MinInt32), math.MaxInt32)) }},
		{"or.b32 d, b, 1; div.s32 d, a, d", func(a, b, _ uint32) uint32 { return uint32(int32(a) / int32(b|1)) }},
		{"or.b32 d, b, 1; rem.s32 d, a, d", func(a, b, _ uint32) uint32 { return uint32(int32(a) % int32(b|1)) }},
		{"or.b32 d, b, 1; rem.u32 d, a, d", func(a, b, _ uint32) uint32 { return a % (b | 1) }},
		{"min.s32 d, a, b; max.u32 d, d, c", func(a, b, c uint32) uint32 { return max(uint32(min(int32(a), int32(b))), c) }},
		{"abs.s32 d, a", func(a, _, _ uint32) uint32 { return uint32(max(wide(a), -wide(a))) }},
		{"cvt.s32.s8 d, a", func(a, _, _ uint32) uint32 { return uint32(int8(a)) }},
		{"cvt.sat.u8.s32 d, a", func(a, _, _ uint32) uint32 { return uint32(min(max(int32(a), 0), 255)) }},
		{"setp.lt.and.s32 p|q, a, b, 1; selp.b32 d, 1, 0, p; @!q add.s32 d, d, 2", func(a, b, _ uint32) uint32 { return 3 * truth(int32(a) < int32(b)) }},
		{"set.lo.u32.u32 d, a, b", func(a, b, _ uint32) uint32 { return -truth(a < b) }},
		{"{ .reg .b32 a; mov.b32 a, 7; } mov.b32 d, a", func(a, _, _ uint32) uint32 { return a }},
	}
}

func bitCases() []instructionCase {
	return []instructionCase{
		{"shl.b32 d, a, b", func(a, b, _ uint32) uint32 { return a << b }},
		{"shr.u32 d, a, b", func(a, b, _ uint32) uint32 { return a >> b }},
		{"shr.s32 d, a, b", func(a, b, _ uint32) uint32 { return uint32(int32(a) >> b) }},
		{"shf.l.wrap.b32 d, a, a, b", func(a, b, _ uint32) uint32 { return bits.RotateLeft32(a, int(b)) }},
		{"shf.r.clamp.b32 d, a, b, c", func(a, b, c uint32) uint32 { return a>>c | b<<(32-min(c, 32)) }},
		{"popc.b32 d, a", func(a, _, _ uint32) uint32 { return uint32(bits.OnesCount32(a)) }},
		{"clz.b32 d, a", func(a, _, _ uint32) uint32 { return uint32(bits.LeadingZeros32(a)) }},
		{"bfind.u32 d, a", func(a, _, _ uint32) uint32 { return uint32(bits.Len32(a) - 1) }},
		{"bfind.s32 d, a", func(a, _, _ uint32) uint32 { return uint32(bits.Len32(a^uint32(int32(a)>>31)) - 1) }},
		{"brev.b32 d, a", func(a, _, _ uint32) uint32 { return bits.Reverse32(a) }},
		{"bfe.u32 d, a, b, c", func(a, b, c uint32) uint32 { return a >> uint8(b) & (1<<uint8(c) - 1) }},
		{"bfe.s32 d, a, 8, 8", func(a, _, _ uint32) uint32 { return uint32(int8(a >> 8)) }},
		{"bfe.s32 d, a, 28, 8", func(a, _, _ uint32) uint32 { return uint32(int32(a) >> 28) }},
		{"bfi.b32 d, a, b, 4, 8", func(a, b, _ uint32) uint32 { return b&^0xff0 | a<<4&0xff0 }},
		{"prmt.b32 d, a, b, 0x0123", func(a, _, _ uint32) uint32 { return bits.ReverseBytes32(a) }},
		{"prmt.b32 d, a, b, 0xdd54", func(_, b, _ uint32) uint32 { return uint32(int16(b)) }},
		{"lop3.b32 d, a, b, c, 0x1a", func(a, b, c uint32) uint32 { return (a&b | c) ^ a }},
	}
}

// exact returns a·b + c, rounded once by math/big.
func exact(a, b, c float32, mode big.RoundingMode) float32 {
	nearest := math.FMA(float64(a), float64(b), float64(c))
	if math.IsNaN(nearest) || math.IsInf(nearest, 0) {
		return float32(nearest)
	}
	product := big.NewFloat(float64(a) * float64(b))
	sum, _ := new(big.Float).SetPrec(24).SetMode(mode).Add(product, big.NewFloat(float64(c))).Float32()
	return sum
}

func floatCases() []instructionCase {
	value := math.Float32frombits
	floats := func(ptx string, want func(a, b, c float32) float32) instructionCase {
		return instructionCase{ptx + "; setp.nan.f32 p, d, d; @p mov.b32 d, -1", func(a, b, c uint32) uint32 {
			result := want(value(a), value(b), value(c))
			return math.Float32bits(result) | -truth(math.IsNaN(float64(result)))
		}}
	}
	// These keep to the middle of the range, where math/big's lack of subnormals does not matter.
	directed := func(ptx string, want func(a, b, c float32) float32) instructionCase {
		moderate := func(a uint32) float32 { return value(a&0x8fffffff | 0x38000000) }
		prefix := "lop3.b32 a, a, 0x8fffffff, 0x38000000, 0xea; lop3.b32 b, b, 0x8fffffff, 0x38000000, 0xea; " +
			"lop3.b32 c, c, 0x8fffffff, 0x38000000, 0xea; "
		return instructionCase{prefix + ptx, func(a, b, c uint32) uint32 { return math.Float32bits(want(moderate(a), moderate(b), moderate(c))) }}
	}
	return []instructionCase{
		directed("fma.rn.f32 d, a, b, c", func(a, b, c float32) float32 { return exact(a, b, c, big.ToNearestEven) }),
		directed("fma.rm.f32 d, a, b, c", func(a, b, c float32) float32 { return exact(a, b, c, big.ToNegativeInf) }),
		directed("add.rz.f32 d, a, c", func(a, _, c float32) float32 { return exact(a, 1, c, big.ToZero) }),
		directed("mul.rp.f32 d, a, b", func(a, b, _ float32) float32 { return exact(a, b, 0, big.ToPositiveInf) }),
		floats("mul.rn.f32 d, a, b; add.rn.f32 d, d, c", func(a, b, c float32) float32 { return float32(a*b) + c }),
		floats("div.rn.f32 d, a, b", func(a, b, _ float32) float32 { return a / b }),
		floats("sqrt.rn.f32 d, a", func(a, _, _ float32) float32 { return float32(math.Sqrt(float64(a))) }),
		floats("max.NaN.f32 d, a, b", func(a, b, _ float32) float32 { return max(a, b) }),
		floats("min.f32 d, a, 0f7FC00000; min.f32 d, 0f7FC00000, d", func(a, _, _ float32) float32 { return a }),
		floats("copysign.f32 d, a, b", func(a, b, _ float32) float32 { return float32(math.Copysign(float64(b), float64(a))) }),
		floats("cvt.rmi.f32.f32 d, a", func(a, _, _ float32) float32 { return float32(math.Floor(float64(a))) }),
		floats("ex2.approx.ftz.f32 d, 0fC3010000", func(_, _, _ float32) float32 { return 0 }),
		floats("ex2.approx.f32 d, 0fC3010000", func(_, _, _ float32) float32 { return 0x1p-129 }),
		{"setp.ne.f32 p, a, b; selp.b32 d, 1, 0, p", func(a, b, _ uint32) uint32 { return truth(value(a) < value(b) || value(a) > value(b)) }},
		{"setp.geu.f32 p, a, b; selp.b32 d, 1, 0, p", func(a, b, _ uint32) uint32 { return 1 - truth(value(a) < value(b)) }},
		{"cvt.rn.f32.u32 d, a", func(a, _, _ uint32) uint32 { return math.Float32bits(float32(a)) }},
		{"cvt.rzi.s32.f32 d, a", func(a, _, _ uint32) uint32 {
			if math.IsNaN(float64(value(a))) {
				return 0
			}
			return uint32(int32(min(max(float64(value(a)), math.MinInt32), math.MaxInt32)))
		}},
		{"and.b32 a, a, 0xff7fffff; and.b32 b, b, 0xff7fffff; cvt.rn.bf16x2.f32 d, a, b", func(a, b, _ uint32) uint32 {
			return uint32(kernels.ToBF16(value(a&0xff7fffff)))<<16 | uint32(kernels.ToBF16(value(b&0xff7fffff)))
		}},
	}
}

// instructionKernel runs every case in each block, on that block's three inputs.
func instructionKernel(cases []instructionCase) image {
	var ptx strings.Builder
	fmt.Fprintf(&ptx, `.version 8.8
.target sm_80
.address_size 64
.visible .entry cases(.param .align 8 .b8 parameters[24]) {
.reg .b64 out, in, w, v; .reg .b32 a, b, c, d; .reg .b16 h, l; .reg .pred p, q;
ld.param.v2.u64 {out, in}, [parameters];
mov.u32 d, %%ctaid.x; mad.wide.u32 in, d, 12, in; mad.wide.u32 out, d, %d, out;
`, 4*len(cases))
	for i, c := range cases {
		ptx.WriteString("ld.global.b32 a, [in]; ld.global.b32 b, [in+4]; ld.global.b32 c, [in+8];\n")
		fmt.Fprintf(&ptx, "%s; st.global.b32 [out+%d], d;\n", c.ptx, 4*i)
	}
	return textImage("instructions", ptx.String()+"ret;\n}\n")
}

func instructionInputs() []int32 {
	edges := []uint32{0, 1, 5, 31, 32, 33, 0x3f800000, 0x3f808000, 0x3f818000, 0x7f800000, 0x7fffffff, 0x80000000, 0xffffffff}
	random := rand.New(rand.NewPCG(1, 1))
	inputs := make([]int32, 3*4000)
	for i := range inputs {
		inputs[i] = int32(random.Uint32())
		if random.IntN(2) == 0 {
			inputs[i] = int32(edges[random.IntN(len(edges))])
		}
	}
	return inputs
}

func TestInstructionsAgreeWithGo(t *testing.T) {
	cases := append(append(integerCases(), bitCases()...), floatCases()...)
	program := instructionKernel(cases)
	useImages(t, program)
	c := open(t, program)
	inputs := instructionInputs()
	blocks := len(inputs) / 3
	p := params{out: c.alloc(blocks * len(cases)), in: c.upload(kernels.Bytes(inputs))}
	check(t, c.launch(c.kernel("cases", 1, 0), blocks, p))
	out := download[int32](c, p.out, blocks*len(cases))
	for i, test := range cases {
		for block := range blocks {
			a, b, c := uint32(inputs[3*block]), uint32(inputs[3*block+1]), uint32(inputs[3*block+2])
			if got, want := uint32(out[block*len(cases)+i]), test.want(a, b, c); got != want {
				t.Errorf("%s on %#x, %#x, %#x: got %#x, want %#x", test.ptx, a, b, c, got, want)
				break
			}
		}
	}
}
