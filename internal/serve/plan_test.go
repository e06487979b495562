package serve

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"lockstep/engine"
	"lockstep/internal/fixture"
	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/model"
)

const gibibyte = 1 << 30

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// described is the CPU back end under another description, which is all that planning reads but for scratch sizes.
type described struct {
	kernels.Backend
	info kernels.Info
}

func (d described) Info() kernels.Info { return d.info }

func deviceOf(t *testing.T, kind string, free int) kernels.Backend {
	backend, err := cpu.Open(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { check(t, backend.Close()) })
	info := kernels.Info{Kind: kind, Name: kind, DType: kernels.BF16, Free: free}
	if kind == "cpu" {
		info.DType = kernels.F32
	}
	return described{backend, info}
}

func qwen3(t *testing.T, size string) model.Config {
	shape := map[string][4]int{"0.6B": {28, 1024, 3072, 16}, "8B": {36, 4096, 12288, 32}, "32B": {64, 5120, 25600, 64}}[size]
	dir := fixture.Load(t, "qwen3").Model
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), map[string]any{
		"num_hidden_layers": shape[0], "hidden_size": shape[1], "intermediate_size": shape[2], "num_attention_heads": shape[3],
		"num_key_value_heads": 8, "vocab_size": 151936, "max_position_embeddings": 40960, "tie_word_embeddings": size == "0.6B", "layer_types": nil,
	})
	config, err := model.ReadConfig(dir)
	check(t, err)
	return config
}

func planned(t *testing.T, device kernels.Backend, config model.Config, s Sizes, leastRank int) (plan, engine.MemoryPlan) {
	t.Helper()
	p, err := planFor(device, config, s, leastRank)
	check(t, err)
	memory, err := engine.PlanMemory(device, config, p.limits)
	check(t, err)
	return p, memory
}

func TestTheDefaultPlanSuitsLaptopsAndCards(t *testing.T) {
	for _, c := range []struct {
		kind, model                    string
		free, most, rank, leastContext int
	}{
		{"cpu", "0.6B", 6, 6, 32, 2048},
		{"cpu", "0.6B", 64, 10, 32, 4096},
		{"cuda", "0.6B", 79, 72, 128, 40960},
		{"cuda", "8B", 23, 21, 32, 2048},
		{"cuda", "8B", 79, 72, 128, 40960},
		{"cuda", "32B", 79, 72, 32, 1024},
	} {
		p, memory := planned(t, deviceOf(t, c.kind, c.free*gibibyte), qwen3(t, c.model), Sizes{}, 0)
		if memory.Total()+p.hostMemory > c.most*gibibyte || memory.Rank != c.rank || memory.Context < c.leastContext || !memory.Head {
			t.Errorf("%+v: got %+v\n%v", c, p, memory)
		}
	}
}

func TestFlagsWinOverThePlan(t *testing.T) {
	config, device := qwen3(t, "0.6B"), deviceOf(t, "cpu", 64*gibibyte)
	s := Sizes{Memory: 20 * gibibyte, HostMemory: gibibyte, Context: 999, Rank: 48, Trainers: 3, Samplers: 5, StepTokens: -1}
	p, _ := planned(t, device, config, s, 0)
	want := engine.Limits{Memory: 19 * gibibyte, Context: 999, Rank: 48, Head: true, Trainers: 3, Snapshots: 8}
	if !reflect.DeepEqual(p, plan{want, gibibyte}) {
		t.Errorf("got %+v, want %+v", p, want)
	}
	if _, memory := planned(t, device, config, Sizes{}, 80); memory.Rank != 80 {
		t.Errorf("an adapter of rank 80 got a plan for rank %d", memory.Rank)
	}
	if _, memory := planned(t, device, config, Sizes{Context: 40960}, 0); memory.Total() < cpuRoom {
		t.Errorf("the full context got only:\n%v", memory)
	}
	for _, s := range []Sizes{{Memory: gibibyte}, {HostMemory: 100 * gibibyte}} {
		if _, err := planFor(device, config, s, 0); err == nil || !strings.Contains(err.Error(), "--host-memory") {
			t.Errorf("%+v: got %v", s, err)
		}
	}
}
