package ptx

import (
	"slices"
	"strings"
	"testing"
)

// What the translations compute is tested in the emulator package, which can run them.

const header = `.version 8.8
.target sm_80
.address_size 64
/* two
   lines */
.visible .entry first(.param .u64 pointer) .maxntid 32, 1, 1 {
.reg .b32 %r<9>; .reg .b64 %rd<2>; .reg .f32 %f<2>; .reg .pred %p<2>;
`

func TestKernelsAreListed(t *testing.T) {
	module, err := Translate(header + "ret; }\n.entry second() { ret; }")
	if err != nil || !slices.Equal(module.Kernels, []string{"first", "second"}) {
		t.Errorf("got %v, %v", module.Kernels, err)
	}
}

func TestWhatIsNotKnownIsRefusedByName(t *testing.T) {
	for statement, want := range map[string]string{
		"dp4a.u32.u32 %r1, %r2, %r3, %r4;":                     "unknown instruction dp4a.u32.u32",
		"add.cc.u32 %r1, %r2, %r3;":                            "unknown instruction add.cc.u32",
		"add.u32 %r1, %r2, %r3, %r4;":                          "unknown instruction add.u32",
		"add.u32 %r1, %r2;":                                    "unknown instruction add.u32",
		"prmt.b32.f4e %r1, %r2, %r3, %r4;":                     "unknown instruction prmt.b32.f4e",
		"add.rz.f64 %rd1, %rd1, %rd1;":                         "unknown instruction add.rz.f64",
		"ld.acquire.gpu.u32 %r1, [%rd1];":                      "unknown instruction ld.acquire.gpu.u32",
		"atom.global.add.f32 %f1, [%rd1], %f1;":                "unknown instruction atom.global.add.f32",
		"membar.gl;":                                           "unknown instruction membar.gl",
		"bar.sync 1;":                                          "unknown instruction bar.sync",
		"bar.sync 0, 64;":                                      "unknown instruction bar.sync",
		"mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 ;": "unknown instruction mma.sync.aligned.m16n8k8",
		"mov.u32 %r1, %clock;":                                 `unknown operand "%clock"`,
		"mov.u32 %x1, 0;":                                      `"%x1" is not a register`,
		".param .b32 argument;":                                "unknown directive .param",
		".local .pred p;":                                      "a predicate can only be a register",
		".shared .b8 tile[-1];":                                "expected a number from 0 to",
		".local .b64 a[65536][65536];":                         "expected a number from 0 to",
		"} .const .b8 table[65537];":                           "the module's variables take more than",
		"} .func helper() {":                                   "calls are not supported",
	} {
		_, err := Translate(header + statement + "\n}")
		if err == nil || !strings.Contains(err.Error(), "PTX line 8: "+want) {
			t.Errorf("%s: got %v, want %s", statement, err, want)
		}
	}
}

func TestATruncatedFileIsAnError(t *testing.T) {
	whole := header + `ld.param.u64 %rd1, [pointer]; $L: @!%p1 bra $L; .pragma "nounroll"; mov.b64 {%r1, %r2}, %rd1; }`
	for size := strings.Index(whole, "first"); size <= len(whole); size++ {
		if _, err := Translate(whole[:size]); (err == nil) != (size == len(whole)) {
			t.Errorf("%d of %d bytes: %v", size, len(whole), err)
		}
	}
}
