package lora

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/jsonfile"
	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

const tinyExperts = 3

// sparseSites are those of the models in testdata/generate_experts.py.
func sparseSites(family string) []Site {
	ffn := map[string]int{"qwen3_moe": 16, "gpt_oss": 8}[family]
	sites := transformerSites(2, 8, 16, 8, ffn)
	for layer := range 2 {
		experts := fmt.Sprintf("model.layers.%d.mlp.experts.", layer)
		sites[4*layer+2] = Site{{Name: experts + gateUp, In: 8, Out: 2 * ffn, Experts: tinyExperts, Interleaved: family == "gpt_oss"}}
		sites[4*layer+3] = Site{{Name: experts + "down_proj", In: ffn, Out: 8, Experts: tinyExperts}}
	}
	return append(sites, Site{{Name: Head, In: 8, Out: 8}})
}

// sparseAdapter returns a copy of a folder in testdata/experts, and its model's sites.
func sparseAdapter(t *testing.T, name string) (string, []Site) {
	t.Helper()
	dir := t.TempDir()
	noError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata/experts", name))))
	family, _, _ := strings.Cut(name, ".")
	return dir, sparseSites(family)
}

// change returns what w adds to a projection's outputs for the input 1, 1/2, 1/3..., as the kernels read it.
func change(w *Weights, p placement) []float64 {
	outputs, rank := make([]float64, p.blocks()*p.Out), w.Layout.Rank
	for i := range outputs {
		block := w.Values[p.offset+i/p.Out*rank*(p.In+p.Out):]
		for r := range rank {
			for in := range p.In {
				outputs[i] += float64(w.Layout.Scale) * float64(block[rank*p.In+r*p.Out+i%p.Out]) * float64(block[r*p.In+in]) / float64(in+1)
			}
		}
	}
	return outputs
}

func requirePEFTsChanges(t *testing.T, w *Weights, dir string) {
	t.Helper()
	file, err := safetensors.Open(filepath.Join(dir, "changes.safetensors"))
	noError(t, err)
	defer func() { noError(t, file.Close()) }()
	if len(file.Names()) != len(w.Layout.placed) {
		t.Fatalf("adapts %v, want %v", w.Layout.Config.Targets, file.Names())
	}
	for _, name := range file.Names() {
		tensor, _ := file.Tensor(name)
		want := make([]float32, tensor.Len())
		noError(t, tensor.Decode(want))
		got := change(w, w.Layout.byName[name])
		if !slices.EqualFunc(got, want, func(a float64, b float32) bool { return math.Abs(a-float64(b)) < 1e-6 }) {
			t.Errorf("%s changes by %v, want %v", name, got, want)
		}
	}
}

func TestAdaptersOfExpertsChangeWhatTheyDoInPEFT(t *testing.T) {
	for name, rank := range map[string]int{
		"qwen3_moe.parameters": 2, "qwen3_moe.swapped": 2, "qwen3_moe.modules": 4, "qwen3_moe.per_expert": 4, "qwen3_moe.some_experts": 2,
		"gpt_oss.parameters": 2, "gpt_oss.swapped": 2, "gpt_oss.older": 2, "gpt_oss.some_layers": 2, "gpt_oss.lower_rank": 2,
	} {
		t.Run(name, func(t *testing.T) {
			dir, sites := sparseAdapter(t, name)
			w, err := Read(dir, sites)
			noError(t, err)
			requirePEFTsChanges(t, w, dir)
			if w.Layout.Config.Rank != rank {
				t.Errorf("the rank is %d, want %d", w.Layout.Config.Rank, rank)
			}
			state := &State{Weights: w, Moment1: times(w.Values, 3), Moment2: times(w.Values, 5), Steps: 7}
			noError(t, state.Write(dir, "owner/base"))
			again, err := ReadState(dir, sites)
			noError(t, err)
			if !reflect.DeepEqual(again, state) {
				t.Errorf("read back as %+v, from %+v", again.Weights.Layout.Config, w.Layout.Config)
			}
		})
	}
}

func times(values []float32, factor float32) []float32 {
	products := slices.Clone(values)
	for i := range products {
		products[i] *= factor
	}
	return products
}

func TestExpertsAreWrittenAsPEFTWroteThem(t *testing.T) {
	for name, parameters := range map[string]string{
		"qwen3_moe.parameters": "mlp.experts.gate_up_proj mlp.experts.down_proj",
		"gpt_oss.parameters":   "mlp.experts.gate_up_proj mlp.experts.down_proj",
		"gpt_oss.some_layers":  "model.layers.0.mlp.experts.gate_up_proj model.layers.1.mlp.experts.down_proj",
	} {
		original, sites := sparseAdapter(t, name)
		w, err := Read(original, sites)
		noError(t, err)
		dir := t.TempDir()
		noError(t, w.Write(dir, "owner/base"))

		values, got := 0, storedEntries(t, dir)
		for tensor, want := range storedEntries(t, original) {
			values += want.Shape[0] * want.Shape[1]
			if !slices.Equal(got[tensor].Shape, want.Shape) || !slices.Equal(got[tensor].Data(), want.Data()) {
				t.Errorf("%s: %s changed", name, tensor)
			}
		}
		if w.Layout.Parameters() != values {
			t.Errorf("%s: counted %d parameters of %d", name, w.Layout.Parameters(), values)
		}
		var settings peftSettings
		noError(t, jsonfile.Read(filepath.Join(dir, peftConfigFile), &settings))
		// PEFT would take down_proj in target_modules for an older adapter's, and null for its default.
		if strings.Join(settings.Parameters, " ") != parameters || settings.Targets == nil || listed(settings.Targets)["down_proj"] {
			t.Errorf("%s: wrote %+v", name, settings)
		}
	}
}

func TestWhatExpertsCannotHoldIsRefused(t *testing.T) {
	for _, c := range []struct {
		name string
		edit map[string]any
		want string
	}{
		{"qwen3_moe.all_linear", nil, "changes the router"},
		{"qwen3_moe.all_linear", map[string]any{"target_parameters": []string{gateUp, "down_proj"}}, "changes the router"},
		{"qwen3_moe.rslora", nil, "only by powers of two"},
		{"gpt_oss.parameters", map[string]any{"alpha_pattern": map[string]int{"q_proj": 5}}, "only by powers of two"},
		{"gpt_oss.parameters", map[string]any{"target_parameters": []string{"down_proj_bias"}}, "is not the experts'"},
		{"gpt_oss.parameters", map[string]any{"target_parameters": []string{"down_proj"}}, "experts that adapter_config.json selects"},
		{"gpt_oss.swapped", map[string]any{"target_parameters": []string{"down_proj"}}, "square matrices"},
		{"qwen3_moe.per_expert", map[string]any{"exclude_modules": []string{"2.up_proj"}}, "experts.2.up_proj"},
		{"qwen3_moe.modules", map[string]any{"rank_pattern": nil}, "at rank 2 needs [6 8]"},
	} {
		dir, sites := sparseAdapter(t, c.name)
		fixture.EditJSON(t, filepath.Join(dir, peftConfigFile), c.edit)
		_, err := Read(dir, sites)
		errorSays(t, err, c.want)
	}
}

// Tinker stacks the experts' matrices, or has one that they share, and calls gpt-oss's attention attn.
func TestTinkersExpertsAreThoseOfSingleModules(t *testing.T) {
	dir, sites := sparseAdapter(t, "qwen3_moe.per_expert")
	single, stacked := storedEntries(t, dir), map[string]safetensors.Entry{}
	names := strings.NewReplacer("self_attn", "attn", "0.gate_proj", "w1", "0.down_proj", "w2", "0.up_proj", "w3")
	for name, entry := range single {
		if !strings.Contains(name, "experts") {
			stacked[names.Replace(name)] = entry
		} else if strings.Contains(name, "experts.0") {
			shared := strings.Contains(name, "down") == strings.Contains(name, "lora_B")
			data, count := entry.Data(), 1
			for expert := 1; expert < tinyExperts; expert++ {
				if other := strings.Replace(name, "experts.0", fmt.Sprint("experts.", expert), 1); shared {
					single[other] = entry
				} else {
					data, count = slices.Concat(data, single[other].Data()), count+1
				}
			}
			stacked[names.Replace(name)] = safetensors.Entry{
				DType: entry.DType, Shape: append([]int{count}, entry.Shape...), Data: func() []byte { return data },
			}
		}
	}
	var read []*Weights
	for _, entries := range []map[string]safetensors.Entry{single, stacked} {
		noError(t, safetensors.Write(filepath.Join(dir, peftWeightsFile), entries))
		w, err := Read(dir, sites)
		noError(t, err)
		read = append(read, w)
	}
	if !reflect.DeepEqual(read[0], read[1]) {
		t.Error("the two files give different adapters")
	}
}

func TestTargetsSelectExperts(t *testing.T) {
	const attention = "q_proj k_proj v_proj o_proj"
	for targets, want := range map[string]string{
		"":                                    attention + " gate_up_proj down_proj",
		"attention lm_head":                   attention + " lm_head",
		"mlp":                                 "gate_up_proj down_proj",
		"gate_up_proj":                        "gate_up_proj",
		"up_proj v_proj gate_proj":            "v_proj gate_up_proj",
		"mlp up_proj":                         "gate_up_proj down_proj",
		"1.mlp.experts.down_proj":             "model.layers.1.mlp.experts.down_proj",
		"experts.gate_proj experts.up_proj":   "gate_up_proj",
		"gate_proj":                           "name both",
		"gate_proj 0.mlp.experts.up_proj":     "name both",
		"q_proj gate":                         "is the router",
		"router":                              "is the router",
		"model.layers.0.mlp.experts.0.w_proj": "is not a projection",
	} {
		sites := sparseSites("qwen3_moe")
		l, err := NewLayout(sites, Config{Rank: 1, Alpha: 1, Targets: strings.Fields(targets)})
		if err != nil {
			errorSays(t, err, want)
		} else if got := shortestTargets(slices.Concat(sites...), func(p Projection) bool { return l.Adapts(p.Name) }); strings.Join(got, " ") != want {
			t.Errorf("%q selects %v, want %s", targets, got, want)
		}
	}
}

func TestDenseLayersAmongSparseOnesAreSelectedApart(t *testing.T) {
	sites := slices.Concat(transformerSites(1, 8, 16, 8, 24), sparseSites("qwen3_moe")[4:])
	for _, targets := range []string{"", "mlp.gate_proj", "mlp.gate_proj mlp.up_proj", "mlp.down_proj", "experts.down_proj", "gate_up_proj"} {
		w, err := New(sites, Config{Rank: 2, Alpha: 2, Targets: strings.Fields(targets)})
		noError(t, err)
		dir := t.TempDir()
		noError(t, w.Write(dir, "owner/base"))
		again, err := Read(dir, sites)
		noError(t, err)
		if !slices.Equal(again.Layout.Offsets, w.Layout.Offsets) || !slices.Equal(again.Values, w.Values) {
			t.Errorf("%q is read back as %v", targets, again.Layout.Config.Targets)
		}
	}
}

func TestEachExpertStartsWithItsOwnA(t *testing.T) {
	w, err := New([]Site{{{Name: "experts.down_proj", In: 64, Out: 8, Experts: 5}}}, Config{Rank: 3, Alpha: 3})
	noError(t, err)
	firsts := map[float32]bool{}
	for block := range slices.Chunk(w.Values, kernels.RankAlign*(64+8)) {
		a, rest := block[:3*64], block[3*64:]
		firsts[a[0]] = true
		if slices.Max(a) > 0.125 || slices.Max(a) < 0.11 || slices.Min(a) < -0.125 || slices.Max(rest) != 0 || slices.Min(rest) != 0 {
			t.Errorf("a block starts as %v", block)
		}
	}
	if len(firsts) != 5 {
		t.Errorf("5 experts start in %d ways", len(firsts))
	}
}

func TestTheFirstKeyOfAPatternWins(t *testing.T) {
	o, err := parseOverrides([]byte(`{"z\\.q_proj": 1, "^a\\.[xz]\\..*": 2, "q_proj": 3, ".*_proj": 4}`))
	noError(t, err)
	for module, want := range map[string]float64{"a.z.q_proj": 1, "a.x.q_proj": 2, "b.a.x.q_proj": 3, "a.qq_proj": 4, "q_proj.a": 9} {
		if got := o.of(module, 9); got != want {
			t.Errorf("%s has %v, want %v", module, got, want)
		}
	}
}
