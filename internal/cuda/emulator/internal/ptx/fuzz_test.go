package ptx

import (
	"fmt"
	"strings"
	"testing"
)

// FuzzTranslate only translates: the C++ is never compiled.
func FuzzTranslate(f *testing.F) {
	for _, body := range []string{
		`ld.param.u64 %rd1, [pointer]; $L: @!%p1 bra $L; .pragma "nounroll"; mov.b64 {%r1, %r2}, %rd1;`,
		".shared .align 16 .b8 tile[256]; .local .b32 spill[2][3]; mov.u32 %r1, tile; st.shared.v2.u32 [%r1+8], {%r2, %r3};",
		"{ .reg.b16 h; cvt.rn.bf16.f32 h, %f1; } cvt.rzi.s32.f32 %r1, %f1; cvt.rn.bf16x2.f32 %r1, %f1, 0f3F800000;",
		"mad.lo.s32 %r1, %tid.x, -4, %r2; mul.wide.u32 %rd1, %r1, 0x10U; setp.lt.and.s32 %p0|%p1, %r1, 3, !%p1;",
		"fma.rn.f32 %f1, %f1, %f1, %f1; ex2.approx.ftz.f32 %f1, %f1; selp.b32 %r1, 1, 0, %p1; prmt.b32 %r1, %r2, %r3, 4;",
		"shfl.sync.bfly.b32 %r1|%p1, %r2, 1, 31, -1; bar.sync 0; vote.sync.ballot.b32 %r1, %p1, -1;",
		"cp.async.cg.shared.global [%r1], [%rd1], 16, %r2; cp.async.commit_group; cp.async.wait_group 0;",
		"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r1, %r2}, [%r3]; atom.global.add.u32 %r1, [%rd1], 1;",
		multiplyOpcode + " {%f0, %f1, %f0, %f1}, {%r1, %r2, %r3, %r4}, {%r5, %r6}, {%f0, %f1, %f0, %f1};",
		"} .const .align 4 .b8 table[4] = {1, 2}; .extern .shared .b8 pool[];\n.entry b() .reqntid 1, 2 { mov.u64 %rd1, table;",
	} {
		f.Add(header + body + "\nret; }")
	}
	f.Fuzz(func(t *testing.T, source string) {
		module, err := Translate(source)
		if err != nil {
			var line int
			if _, scanErr := fmt.Sscanf(err.Error(), "PTX line %d:", &line); scanErr != nil || line < 1 || line > 1+strings.Count(source, "\n") {
				t.Fatalf("the error names no line of the file: %v", err)
			}
			return
		}
		if len(module.Kernels) > strings.Count(source, ".entry") {
			t.Errorf("got the kernels %q", module.Kernels)
		}
		// A constant's byte takes up to five characters, and a statement a few hundred.
		if len(module.Source) > 5*maxConstantBytes+1000+200*len(source) {
			t.Errorf("%d bytes of PTX became %d of C++", len(source), len(module.Source))
		}
	})
}
