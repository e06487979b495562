package main

import (
	"cmp"
	"os"
	"regexp"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

// A mixture that is small enough for any machine to plan, with about 1.2 GiB of weights.
const mixtureConfig = `{"model_type": "qwen3_moe", "num_hidden_layers": 6, "hidden_size": 1024, "num_attention_heads": 8,
	"num_key_value_heads": 2, "head_dim": 128, "vocab_size": 8192, "num_experts": 128, "num_experts_per_tok": 8,
	"moe_intermediate_size": 256}`

func TestCheckPlansFromTheConfigAloneAndEveryRemedyFits(t *testing.T) {
	w := newWorkspace(t)
	check(t, os.Mkdir(w.path("sketch"), 0o777))
	w.write("sketch/config.json", mixtureConfig)
	job := []string{"check", "model.path=sketch", "model.qlora_rank=32", "rollout.max_tokens=2000"}
	out := w.succeed(append(job, "model.qlora_rank=16")...)
	assertContains(t, out.stdout, "8 of 128 experts in bf16", "memory plan")
	assertContains(t, out.stderr, "has no weights yet")
	assertContains(t, w.fail("run", "model.path=sketch"), "model.safetensors")

	for memory, want := range map[string][]string{
		"3.3GiB": {"model.quantize=nf4", "model.qlora_rank=16", "model.lora_targets=attention"},
		"1.2GiB": {"model.quantize=nf4 model.qlora_rank=16 model.lora_targets=attention"},
	} {
		tight := append(job[:len(job):len(job)], "engine.memory="+memory)
		refusal := w.fail(tight...)
		remedies := regexp.MustCompile(`(?m)^  (.*), in [\d.]+ .iB$`).FindAllStringSubmatch(refusal, -1)
		if len(remedies) != len(want) {
			t.Fatalf("in %s: got %s", memory, refusal)
		}
		for i, remedy := range remedies {
			assertContains(t, remedy[1], want[i])
			w.succeed(append(tight, strings.Fields(remedy[1])...)...)
		}
	}
	assertContains(t, w.fail(append(job, "engine.memory=1MiB")...), "use a smaller model")
}

func TestARunKeepsItsQuantization(t *testing.T) {
	w := newWorkspace(t)
	assertContains(t, w.succeed("run", "model.quantize=nf4", "trainer.max_steps=2").stderr, "layers in nf4")
	assertLearnsExactly(t, w.steps(), 2)
	w.assertScoreRepeats(1, "--quantize", "nf4")
	assertContains(t, w.fail("run", "--resume"), `model.quantize was "nf4"`)

	assertContains(t, w.succeed("check", "model.path=tiny").stdout, "layers in nf4")
	if out := w.succeed("check", "model.path=tiny", "model.quantize=none").stdout; strings.Contains(out, "nf4") {
		t.Errorf("got %s", out)
	}
}

func TestMixturesTrainExactlyAndResumeToTheSameBytes(t *testing.T) {
	for _, variant := range []string{"qwen3_moe_nf4", "gpt_oss_mxfp4"} {
		w, f := newWorkspace(t), fixture.LoadWithTokenizer(t, variant)
		job := []string{"run", "model.path=" + f.Model, "model.quantize=" + cmp.Or(f.Quantize, "none")}
		w.succeed(job...)
		assertLearnsExactly(t, w.steps(), 3)
		w.succeed(append(job, "--output", "parts", "trainer.max_steps=1")...)
		w.succeed(append(job, "--output", "parts", "--resume")...)
		if w.read("parts"+adapterFile) != w.read(defaultRun+adapterFile) {
			t.Errorf("%s: the adapters differ", variant)
		}
	}
}
