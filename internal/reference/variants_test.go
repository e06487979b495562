//go:build reference

package reference

import (
	"path/filepath"
	"testing"

	"lockstep/internal/fixture"
)

// shortRows leaves out the long row. Among many tokens, one would have experts so nearly tied that fp32 swaps them.
func shortRows() []object { return sampleRows()[:3] }

// variantExport is an adapter that was trained on a variant, as the three subjects from export.
type variantExport struct {
	name, quantize        string
	base, adapted, merged subject
}

func (p tools) exportVariant(t *testing.T, name string, model object) variantExport {
	t.Helper()
	f := fixture.LoadWithTokenizer(t, name)
	model["path"], model["quantize"] = f.Model, f.Quantize
	subjects := p.export(t, model, 0.01)
	return variantExport{name, f.Quantize, subjects[0], subjects[1], subjects[2]}
}

func variantJob(s subject, quantize string) object {
	return object{"model": s.model, "adapter": s.adapter, "quantize": quantize, "rows": shortRows()}
}

func (p tools) testVariants(t *testing.T) {
	exports := []variantExport{
		p.exportVariant(t, "qwen3_moe", object{"qlora_rank": 8}),
		p.exportVariant(t, "qwen3_moe_fused", object{"qlora_rank": 3, "qlora_alpha": 12, "lora_targets": []string{"gate_proj", "up_proj"}}),
		p.exportVariant(t, "gpt_oss", object{"qlora_rank": 20}),
		p.exportVariant(t, "gpt_oss_mxfp4", object{"qlora_rank": 4, "qlora_alpha": 16, "lora_targets": []string{"v_proj", "down_proj"}}),
		p.exportVariant(t, "qwen3_moe_nf4", object{"qlora_rank": 8}),
		p.exportVariant(t, "qwen3_nf4", object{"qlora_rank": 8}),
		p.exportVariant(t, "qwen3_bitsandbytes", object{"qlora_rank": 8}),
	}
	var jobs []object
	for _, e := range exports {
		jobs = append(jobs, variantJob(e.base, e.quantize), variantJob(e.adapted, e.quantize), variantJob(e.merged, "none"))
	}
	last := exports[len(exports)-1]
	packed := variantJob(last.adapted, last.quantize)
	packed["packed"] = true

	t.Setenv("HF_HUB_OFFLINE", "1") // or bitsandbytes looks for kernels there
	t.Setenv("PYTHONPATH", filepath.Join("..", "fixture", "testdata"))
	want := parseLines[[]scored](t, p.python(t, "variants.py", append(jobs, packed)...))
	for i, e := range exports {
		t.Run(e.name, func(t *testing.T) { p.requireVariant(t, e, want[3*i], want[3*i+1], want[3*i+2]) })
	}
	t.Run("bitsandbytes' own layers", func(t *testing.T) {
		requireAdapterKept(t, "in bf16", want[len(jobs)], want[len(jobs)-3], p.score(t, last.adapted, shortRows()))
	})
}

// requireVariant takes the scores in Python of an export's three subjects.
func (p tools) requireVariant(t *testing.T, e variantExport, base, adapted, merged []scored) {
	requireSameLogprobs(t, "base", p.score(t, e.base, shortRows(), "--quantize", e.quantize), base)
	requireSameLogprobs(t, "with our adapter", p.score(t, e.adapted, shortRows(), "--quantize", e.quantize), adapted)
	requireSameLogprobs(t, "merged", p.score(t, e.merged, shortRows()), merged)
	requireAdapterKept(t, "merged", merged, base, adapted)
}

// requireAdapterKept is for scores that were rounded to bf16 on the way, which may swap a token's experts.
func requireAdapterKept(t *testing.T, what string, got, base, adapted []scored) {
	t.Helper()
	_, effect := logprobGaps(t, base, adapted)
	_, rounding := logprobGaps(t, got, adapted)
	if effect < 20*logprobTolerance {
		t.Error("the adapter does too little for this comparison to mean anything")
	}
	requireWithin(t, what+": mean logprob difference from the adapted model, relative to the adapter's effect", rounding/effect, 0.1)
}
