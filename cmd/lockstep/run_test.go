package main

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gonum.org/v1/gonum/stat"

	"lockstep/internal/cuda/emulator"
	"lockstep/internal/fixture"
)

const (
	defaultRun  = "runs/tiny"
	adapterFile = "/adapter/adapter_model.safetensors"
)

// step and episode spell out the logs' names, so that a change to them fails here.
type step struct {
	Step          int      `json:"step"`
	Loss          *float64 `json:"loss"`
	GradNorm      float64  `json:"grad_norm"`
	StepSeconds   float64  `json:"step_seconds"`
	RewardMean    *float64 `json:"reward_mean"`
	TokensSampled int      `json:"tokens_sampled"`
	LogprobGap    *float64 `json:"logprob_gap"`
	Reused        float64  `json:"forward_reused"`
	KL            *float64 `json:"kl"`
	Unscored      int      `json:"unscored"`
	RewardStd     float64  `json:"reward_std"`
	Entropy       float64  `json:"entropy"`
	Groups        int      `json:"groups"`
	UniformGroups int      `json:"uniform_groups"`
	Time          float64  `json:"time"`
	MemoryBytes   int      `json:"memory_bytes"`
}

type episode struct {
	Step      int                 `json:"step"`
	Group     int                 `json:"group"`
	Row       string              `json:"row"`
	Messages  []map[string]string `json:"messages"`
	Rewards   map[string]*float64 `json:"rewards"`
	Reward    *float64            `json:"reward"`
	Advantage float64             `json:"advantage"`
	Truncated bool                `json:"truncated"`
	Sequences []sequence          `json:"sequences"`
}

func (w *workspace) steps() []step {
	return decodeLines[step](w.t, w.read(defaultRun+"/metrics.jsonl"))
}

func (w *workspace) episodes() []episode {
	return decodeLines[episode](w.t, w.read(defaultRun+"/rollouts.jsonl"))
}

// assertScoreRepeats checks a step's logged logprobs against those of `lockstep score` with flags.
func (w *workspace) assertScoreRepeats(number int, flags ...string) {
	w.t.Helper()
	var logged []sequence
	for _, e := range w.episodes() {
		if e.Step == number {
			logged = append(logged, e.Sequences...)
		}
	}
	for i, scored := range w.score(logged, flags...) {
		assertEndsWith(w.t, scored.Logprobs, logged[i].Logprobs[slices.Index(logged[i].Mask, 1):])
	}
}

func assertLearnsExactly(t *testing.T, steps []step, count int) {
	t.Helper()
	if len(steps) != count {
		t.Fatalf("got %d steps, want %d", len(steps), count)
	}
	for i, s := range steps {
		// Only a later step that reused the sampler's forward may go unchecked.
		exact := s.LogprobGap != nil && *s.LogprobGap == 0 || s.LogprobGap == nil && s.Step > 1 && s.Reused > 0
		if s.Step != i+1 || !exact || !(s.GradNorm > 0) || s.Loss == nil {
			t.Errorf("line %d is %+v", i+1, s)
		}
	}
}

func TestReusingTheForwardChangesNoByte(t *testing.T) {
	reusing, fresh := newWorkspace(t), newWorkspace(t)
	reusing.succeed("run", "engine.check_every=3")
	fresh.succeed("run", "engine.reuse_forward=false")
	assertLearnsExactly(t, fresh.steps(), 3)
	for i, s := range reusing.steps() {
		if s.Reused != 1 || fresh.steps()[i].Reused != 0 || (s.LogprobGap == nil) != (s.Step == 2) {
			t.Errorf("with reuse, line %d is %+v", i+1, s)
		}
	}
	if reusing.read(defaultRun+adapterFile) != fresh.read(defaultRun+adapterFile) {
		t.Error("the adapters differ")
	}
}

func TestTheLogsAgreeWithEachOther(t *testing.T) {
	w := newWorkspace(t)
	out := w.succeed("run", "engine.check_every=1")
	assertContains(t, out.stderr, "memory plan", "step 1/3  reward ", "tok/s", " left", "step 3/3")
	if out.stdout != "" || strings.ContainsAny(out.stderr, "\r\x1b") {
		t.Errorf("got %q", out)
	}
	steps, episodes := w.steps(), w.episodes()
	assertLearnsExactly(t, steps, 3)
	// Three rows in batches of two.
	for i, size := range []int{8, 4, 8} {
		tokens, reward := 0, 0.0
		for n, e := range episodes[:size] {
			s := e.Sequences[0]
			if e.Step != i+1 || e.Group != n/4 || e.Messages[1]["role"] != "assistant" || *e.Rewards["length"] != *e.Reward ||
				len(s.Mask) != len(s.Tokens) || len(s.Logprobs) != len(s.Tokens) {
				t.Errorf("step %d, episode %d is %+v", i+1, n, e)
			}
			tokens += len(s.Mask) - slices.Index(s.Mask, 1)
			reward += *e.Reward / float64(size)
		}
		if s := steps[i]; s.TokensSampled != tokens || math.Abs(*s.RewardMean-reward) > 1e-12 || s.StepSeconds <= 0 {
			t.Errorf("got %+v for %d tokens and a mean reward of %v", s, tokens, reward)
		}
		episodes = episodes[size:]
	}
	if len(episodes) != 0 {
		t.Errorf("%d episodes belong to no step", len(episodes))
	}
}

func TestTheSpreadOfRewardsAndTheEntropyFollowFromTheRollouts(t *testing.T) {
	w, began := newWorkspace(t), time.Now()
	w.succeed("run", "trainer.max_steps=1")
	var rewards, logprobs []float64
	for _, e := range w.episodes() {
		rewards = append(rewards, *e.Reward)
		for _, logp := range e.Sequences[0].Logprobs[slices.Index(e.Sequences[0].Mask, 1):] {
			logprobs = append(logprobs, float64(logp))
		}
	}
	uniform := 0
	for group := range slices.Chunk(rewards, 4) {
		if slices.Min(group) == slices.Max(group) {
			uniform++
		}
	}
	s := w.steps()[0]
	if s.Groups != 2 || s.UniformGroups != uniform || math.Abs(s.RewardStd-stat.StdDev(rewards, nil)) > 1e-9 ||
		math.Abs(s.Entropy+stat.Mean(logprobs, nil)) > 1e-6 {
		t.Errorf("got %+v for the rewards %v", s, rewards)
	}
	if s.Time < float64(began.Unix()) || s.Time > float64(time.Now().Unix()+1) || runtime.GOOS == "linux" && s.MemoryBytes < 1<<20 {
		t.Errorf("got a time of %v and %d bytes", s.Time, s.MemoryBytes)
	}
}

func TestLoggedLogprobsEqualScoredOnes(t *testing.T) {
	w := newWorkspace(t)
	prompt := "~"
	prompt = strings.Repeat(prompt, 500-len(w.tokenize(promptRow(prompt, lengthReward))[0].Tokens))
	w.write("train.jsonl", promptRow(prompt, lengthReward)+promptRow("short", lengthReward))
	w.succeed("run", "--adapter", w.Adapter, "rollout.max_tokens=40", "rollout.temperature=0.8", "rollout.top_k=50",
		"trainer.max_steps=2", "trainer.save_step=1")
	if !slices.ContainsFunc(w.episodes(), func(e episode) bool {
		return slices.Index(e.Sequences[0].Mask, 1) < 512 && len(e.Sequences[0].Mask) > 520
	}) {
		t.Fatal("no completion crossed position 512")
	}
	w.assertScoreRepeats(1, "--temperature", "0.8", "--adapter", w.Adapter)
	w.assertScoreRepeats(2, "--temperature", "0.8", "--adapter", defaultRun+"/checkpoints/step-1")

	steps := w.steps()
	assertLearnsExactly(t, steps, 2)
	if *steps[0].KL != 0 || !(*steps[1].KL > 0) {
		t.Errorf("the KL from the starting adapter is %v and then %v", *steps[0].KL, *steps[1].KL)
	}
}

func TestFiftyStepsLearnAndLeaveTheBaseAlone(t *testing.T) {
	w := newWorkspace(t)
	weights := filepath.Join(w.Model, "model.safetensors")
	before := w.read(weights)
	w.succeed("run", "trainer.max_steps=51", "trainer.save_step=50")
	if w.read(weights) != before {
		t.Error("the model's file changed")
	}
	// A base that had drifted in memory would not give the bits of a freshly loaded one.
	w.assertScoreRepeats(51, "--adapter", defaultRun+"/checkpoints/step-50")

	var gain float64
	steps := w.steps()
	for i := range 10 {
		gain += (*steps[41+i].RewardMean - *steps[i].RewardMean) / 10
	}
	if gain < 0.1 {
		t.Errorf("the mean reward rose by %v", gain)
	}
}

func TestASeedDecidesTheRun(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "--output", "first", "trainer.seed=1", "engine.threads=1")
	w.succeed("run", "--output", "again", "trainer.seed=1", "engine.threads=2")
	w.succeed("run", "--output", "other", "trainer.seed=2")
	for _, file := range []string{adapterFile, "/rollouts.jsonl"} {
		if first := w.read("first" + file); first != w.read("again"+file) || first == w.read("other"+file) {
			t.Errorf("%s must be equal for equal seeds, and only then", file)
		}
	}
}

// endEarly gives the model many end tokens, so that completions differ in length and only some are truncated.
func (w *workspace) endEarly() {
	var ends []int
	for token := 900; token < 1024; token++ {
		ends = append(ends, token)
	}
	fixture.EditJSON(w.t, filepath.Join(w.Model, "config.json"), map[string]any{"eos_token_id": ends})
}

func TestEveryAlgorithmSettingChangesTheAdapter(t *testing.T) {
	w := newWorkspace(t)
	w.endEarly()
	seen := map[string]string{}
	for i, setting := range []string{
		"algorithm.loss_fn=ppo", "algorithm.loss_fn=importance_sampling", "algorithm.clip_low=0.01", "algorithm.clip_high=0.01",
		"algorithm.loss_fn=cispo algorithm.cispo_cap=1.1", "algorithm.loss_fn=cispo algorithm.cispo_cap=1.2",
		"algorithm.scale_rewards=batch", "algorithm.scale_rewards=none", "algorithm.kl_penalty_coef=0",
		"algorithm.aggregation=constant", "algorithm.aggregation=sequence", "algorithm.mask_truncated=true",
		"rollout.top_k=5", "rollout.top_p=0.5", "data.shuffle=false",
		"trainer.schedule=linear", "trainer.warmup_steps=2", "trainer.beta1=0.5", "trainer.beta2=0.5", "trainer.eps=0.01",
		"trainer.weight_decay=0.1", "trainer.grad_clip=0.001", "trainer.updates_per_batch=1", "model.qlora_alpha=1",
		"model.lora_targets=q_proj",
	} {
		folder := strconv.Itoa(i)
		w.succeed(append([]string{"run", "--output", folder, "trainer.updates_per_batch=2"}, strings.Fields(setting)...)...)
		adapter := w.read(folder + adapterFile)
		if earlier, found := seen[adapter]; found {
			t.Errorf("%s gave the same adapter as %s", setting, earlier)
		}
		seen[adapter] = setting
	}
}

func TestTheMostExtremeAcceptedValuesRun(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "--output", "low", "rollout.temperature=1e-6", "rollout.top_p=1e-30", "trainer.eps=1e-30", "trainer.learning_rate=1e-30")
	w.succeed("run", "--output", "high", "rollout.temperature=1e30", "trainer.eps=1e30", "trainer.grad_clip=1e30")
}

func TestAStartingAdapterKeepsItsShape(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "--output", "first", "model.qlora_rank=3", "model.qlora_alpha=5", "model.lora_targets=v_proj")
	w.succeed("run", "--output", "second", "--adapter", "first/adapter")
	if first := w.read("first/adapter/adapter_config.json"); first != w.read("second/adapter/adapter_config.json") {
		t.Errorf("the second adapter is not configured as the first:\n%s", first)
	}
	assertContains(t, w.read("second/run.json"), `"qlora_rank": 3`, `"qlora_alpha": 5`, "v_proj")
}

func TestAUsedFolderIsLeftAlone(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run")
	before := w.read(defaultRun + "/metrics.jsonl")
	assertContains(t, w.fail("run", "trainer.seed=1"), defaultRun, "--resume", "--name")
	assertContains(t, w.fail("run", "--output", ".", "--resume"), "already holds files")
	assertContains(t, w.fail("run", "--output", defaultRun), defaultRun, "--output")
	assertContains(t, w.fail("run", "--output", "."), "already holds files")
	assertContains(t, w.fail("run", "--output", "config.yml"), "cannot be the output folder")
	if w.read(defaultRun+"/metrics.jsonl") != before {
		t.Error("the first run's log changed")
	}
}

func TestTruncationIsWarnedOfOnce(t *testing.T) {
	for _, masked := range []bool{true, false} {
		w := newWorkspace(t)
		stderr := w.succeed("run", fmt.Sprint("algorithm.mask_truncated=", masked)).stderr
		assertContains(t, stderr, "100% of the completions (8 of 8) were truncated", "rollout.max_tokens")
		if strings.Count(stderr, "warning") != 1 {
			t.Errorf("want one warning in:\n%s", stderr)
		}
		if s := w.steps()[0]; s.Loss == nil || s.LogprobGap == nil || (s.GradNorm == 0) != masked {
			t.Errorf("masked %v: got %+v", masked, s)
		}
	}
}

const graders = `import os

from rnow.core import RewardArgs, get_response, reward


@reward(timeout=1)
def calculate(args: RewardArgs, messages: list) -> float:
    with open("workers", "a") as file:
        print(os.getpid(), file=file)
    return float(eval(args.metadata["answer"].replace("^", "**")) == 0)


@reward
def size(args: RewardArgs, messages: list) -> float:
    print("\x1b[2Jgraded")
    return float(len(get_response(messages)))
`

func TestAHangingRewardCostsOnlyItsScores(t *testing.T) {
	w := newWorkspace(t)
	w.write("rewards.py", graders)
	w.write("train.jsonl", promptRow("one", `"rewards": ["calculate"], "metadata": {"answer": "9^9^9^9"}`)+
		promptRow("two", `"rewards": ["size"]`))
	stderr := w.succeed("run", "trainer.max_steps=2", "data.group_size=3").stderr
	assertContains(t, stderr, "reward calculate on train.jsonl:1", "timed out", `\x1b[2Jgraded`, "6 rewards failed in all")
	if strings.Count(stderr, "counts as missing") != 1 || strings.Contains(stderr, "\x1b") {
		t.Errorf("want one warning and no escape character in %q", stderr)
	}
	steps := w.steps()
	assertLearnsExactly(t, steps, 2)
	for _, e := range w.episodes() {
		hung := e.Row == "train.jsonl:1"
		if (e.Reward == nil) != hung || (hung && e.Advantage != 0) || steps[e.Step-1].Unscored != 3 {
			t.Errorf("got %+v", e)
		}
	}
	for _, field := range strings.Fields(w.read("workers")) {
		pid, err := strconv.Atoi(field)
		check(t, err)
		if syscall.Kill(pid, 0) == nil {
			t.Errorf("worker %d outlived the run", pid)
		}
	}
}

func TestASignalSavesTheLastLoggedStep(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		w := newWorkspace(t)
		cmd := w.command("run", "trainer.max_steps=1000000", "trainer.updates_per_batch=2")
		pipe, err := cmd.StderrPipe()
		check(t, err)
		check(t, cmd.Start())
		stderr := bufio.NewReader(pipe)
		for line := ""; !strings.HasPrefix(line, "step 2/"); {
			line, err = stderr.ReadString('\n')
			check(t, err)
		}
		check(t, cmd.Process.Signal(signal))
		rest, err := io.ReadAll(stderr)
		check(t, err)
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
			t.Fatalf("after %v, got %v", signal, err)
		}

		done := len(w.steps())
		assertContains(t, string(rest), fmt.Sprintf("interrupted after step %d of", done))
		assertContains(t, w.read(defaultRun+"/run.json"), `"status": "interrupted"`)
		w.succeed("run", "--output", "whole", fmt.Sprint("trainer.max_steps=", done), "trainer.updates_per_batch=2")
		if w.read(defaultRun+adapterFile) != w.read("whole"+adapterFile) {
			t.Errorf("after %v, the adapter is not that of step %d", signal, done)
		}
	}
}

func TestARunOutlivesTheReaderOfItsProgress(t *testing.T) {
	w := newWorkspace(t)
	reader, writer, err := os.Pipe()
	check(t, err)
	check(t, reader.Close())
	cmd := w.command("run")
	cmd.Stderr = writer
	check(t, cmd.Run())
	check(t, writer.Close())
	assertContains(t, w.read(defaultRun+"/run.json"), `"status": "finished"`)
}

func TestAStepOnEmulatedCUDA(t *testing.T) {
	stand := emulator.Use(t)
	w := newWorkspace(t)
	w.succeed("run", "--device", "cuda", "--adapter", w.Adapter, "trainer.max_steps=1", "rollout.max_tokens=4", "engine.memory=512MiB")
	if !slices.ContainsFunc(w.episodes(), func(e episode) bool { return e.Advantage != 0 }) {
		t.Fatalf("the rewards are equal, so the step tests nothing:\n%s", w.read(defaultRun+"/rollouts.jsonl"))
	}
	assertLearnsExactly(t, w.steps(), 1)
	assertContains(t, w.read(defaultRun+"/run.json"), `"device": "cuda"`)
	assertContains(t, strings.ToLower(strings.Join(stand.Launched(t), " ")), "sample", "backward", "adamw")
	w.assertScoreRepeats(1, "--device", "cuda", "--adapter", w.Adapter)
}
