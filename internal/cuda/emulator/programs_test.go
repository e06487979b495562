package emulator

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

func openPrograms(t *testing.T) *card {
	programs := fixture(t, "programs")
	useImages(t, programs)
	return open(t, programs)
}

// collectiveResults is what the kernel `collectives` gives a thread, when thread t has the value t.
func collectiveResults(thread, alive int32) []int32 {
	lane, group := thread%32, thread&^7
	var ballot uint32
	for other := thread - lane; other < min(thread-lane+32, alive); other++ {
		ballot |= truth(other%3 == 0) << (other % 32)
	}
	up, down := thread, thread
	if thread-3 >= group {
		up -= 3
	}
	if thread+3 < group+8 {
		down += 3
	}
	return []int32{
		thread ^ 5, up, down, group + 2, int32(ballot), thread / 32, 1 - thread/32, 0xf << (lane &^ 3), 8*group + 28,
		alive / 2, int32(truth(alive <= 56)), 1, []int32{2, 3, 5, 7}[thread%4],
	}
}

func checkCollectives(t *testing.T, c *card) {
	const threads = 64
	for _, order := range orders {
		t.Setenv("LOCKSTEP_EMULATOR_ORDER", order)
		for _, alive := range []int32{threads, threads - 8} {
			results := threads * len(collectiveResults(0, alive))
			p := params{out: c.alloc(results), in: c.upload(counting(threads)), number: threads - alive}
			check(t, c.launch(c.kernel("collectives", threads, 0), 1, p))
			out := download[int32](c, p.out, results)
			for thread := range alive {
				for i, want := range collectiveResults(thread, alive) {
					if got := out[i*threads+int(thread)]; got != want {
						t.Fatalf("%s, %d alive: thread %d's result %d is %d, want %d", order, alive, thread, i, got, want)
					}
				}
			}
		}
	}
}

func TestCollectives(t *testing.T) { checkCollectives(t, openPrograms(t)) }

func TestPortableFibers(t *testing.T) {
	programs, faults := fixture(t, "programs"), fixture(t, "faults")
	e, err := build([]image{programs, faults}, sources{mainFile: "#define EMULATOR_UCONTEXT\n"})
	check(t, err)
	e.use(t)
	checkCollectives(t, open(t, programs))
	_, _, err = runFault(t, faults, "no_warp_barrier", 1)
	wantError(t, err, "race in shared memory")
}

func TestOrderOfTurns(t *testing.T) {
	const blocks, threads = 3, 96
	turns := map[string][]int32{}
	for _, order := range orders {
		t.Run(order, func(t *testing.T) {
			t.Setenv("LOCKSTEP_EMULATOR_ORDER", order)
			c := openPrograms(t)
			p := params{out: c.upload(make([]byte, 4*(1+blocks*threads)))}
			check(t, c.launch(c.kernel("take_turns", threads, 0), blocks, p))
			turns[order] = download[int32](c, p.out+4, blocks*threads)
		})
	}
	slices.Reverse(turns["reversed"])
	for _, order := range orders {
		if slices.IsSorted(turns[order]) == (order == "shuffled") {
			t.Errorf("%s: %v", order, turns[order])
		}
		if slices.Sort(turns[order]); !slices.Equal(kernels.Bytes(turns[order]), counting(blocks*threads)) {
			t.Errorf("%s: not every thread had one turn", order)
		}
	}
}

func TestThreeDimensionalGridsAndPartialWarps(t *testing.T) {
	c := openPrograms(t)
	p := params{out: c.alloc(2 * 3 * 4 * 5)}
	check(t, c.Launch(c.kernel("coordinates", 5, 0), driver.Grid{2, 3, 4}, unsafe.Pointer(&p), unsafe.Sizeof(p)))
	for i, got := range download[int32](c, p.out, 2*3*4*5) {
		if want := int32(i/30*1000 + i/10%3*100 + i/5%2*10 + i%5); got != want {
			t.Fatalf("thread %d wrote %d, want %d", i, got, want)
		}
	}
}

func randomBF16(count int, seed uint64) []uint16 {
	random := rand.New(rand.NewPCG(seed, 1))
	values := make([]uint16, count)
	for i := range values {
		values[i] = kernels.ToBF16(float32(random.NormFloat64()))
	}
	return values
}

// multiply runs the kernel of that name on operands, which holds A and then B.
func (c *card) multiply(operands []uint16) []float32 {
	p := params{out: c.alloc(16 * 8), in: c.upload(kernels.Bytes(operands))}
	check(c.t, c.launch(c.kernel("multiply", 32, 0), 1, p))
	return download[float32](c, p.out, 16*8)
}

func TestMultiplyMatchesFloat64(t *testing.T) {
	operands := randomBF16(16*16+16*8, 1)
	for i, got := range openPrograms(t).multiply(operands) {
		want, size := 1.0, 1.0
		for k := range 16 {
			term := 2 * float64(kernels.FromBF16(operands[i/8*16+k])*kernels.FromBF16(operands[16*16+k*8+i%8]))
			want += term
			size += math.Abs(term)
		}
		if !(math.Abs(float64(got)-want) <= 16*0x1p-24*size) {
			t.Fatalf("output %d is %g, want %g", i, got, want)
		}
	}
}

func TestAProductsRowDependsOnNoOtherRow(t *testing.T) {
	c := openPrograms(t)
	operands := randomBF16(16*16+16*8, 1)
	want := c.multiply(operands)[:8]
	for row := range 16 {
		moved := append(slices.Repeat([]uint16{0xffff}, 16*16), operands[16*16:]...)
		copy(moved[row*16:], operands[:16])
		if got := c.multiply(moved)[row*8:][:8]; !slices.Equal(got, want) {
			t.Errorf("in row %d, among NaN: got %v, want %v", row, got, want)
		}
	}
}
