package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// wordsEnv takes two steps, and rewards what the random model happens to write. A task with the goal "flat"
// gives every rollout the same. While a file "hold" exists, the task that it names does not begin.
const wordsEnv = `import os
import time


class Words:
    def tasks(self, split):
        goals = ["one", "flat", "three", "four"] if split == "train" else ["five"]
        return [{"id": goal, "goal": goal, "max_steps": 2} for goal in goals]

    def reset(self, task):
        self.goal = task.goal
        hold = os.path.join(os.path.dirname(__file__), "hold")
        while os.path.exists(hold) and open(hold).read() == task.goal:
            time.sleep(0.05)
        return ""

    def step(self, action):
        score = 0 if self.goal == "flat" else sum(action.text.encode()) % 8 / 8
        return {"observation": "more", "reward": {"success": score}}
`

func newWordsWorkspace(t *testing.T) *workspace {
	w := newWorkspace(t)
	w.write("words.py", wordsEnv)
	w.write("config.yml", fmt.Sprintf(`project_name: tiny
env: {name: "words.py:Words"}
data: {batch_size: 1, group_size: 4, shuffle: false}
model: {path: %q, qlora_rank: 4}
algorithm: {kl_penalty_coef: 0}
rollout: {max_tokens: 4, max_context_window: 256}
trainer: {max_steps: 4, learning_rate: 0.01, skip_empty: true, updates_per_batch: 2, eval_step: 1}
engine: {device: cpu}
`, w.Model))
	return w
}

type envStep struct {
	Step, Updates, Subagents int
	Stats                    map[string]float64
}

type trajectory struct {
	Step              int
	Row               string
	Reward, Advantage float64
	Sequences         []struct{ Mask, Versions []int }
	Children          []trajectory
}

func (w *workspace) countEvents(dir string) int {
	files, err := filepath.Glob(w.path(dir + "/events/events_*.jsonl"))
	check(w.t, err)
	return len(files)
}

func TestAnInterruptedEnvironmentRunResumesExactly(t *testing.T) {
	t.Parallel()
	w := newWordsWorkspace(t)
	w.write("hold", "three")
	cmd := w.startUntil(`evaluation "eval", step 2`, "run")
	check(t, cmd.Process.Signal(syscall.SIGINT))
	_ = cmd.Wait()
	check(t, os.Remove(w.path("hold")))
	for _, version := range []string{"train/2", "eval/2"} { // as a process leaves them that got further
		check(t, os.MkdirAll(w.path(defaultRun+"/rollouts/"+version+"/events"), 0o777))
		w.write(defaultRun+"/rollouts/"+version+"/events/events_stale.jsonl", "")
	}
	assertContains(t, w.succeed("run", "--resume").stderr, "resuming after step 2 of 4")
	w.assertEqualsUnbroken()
	for version := range 4 {
		train, eval := fmt.Sprint(defaultRun, "/rollouts/train/", version), fmt.Sprint(defaultRun, "/rollouts/eval/", version+1)
		if w.countEvents(train) != 4 || w.countEvents(eval) != 1 {
			t.Errorf("%s has %d event files, and %s has %d", train, w.countEvents(train), eval, w.countEvents(eval))
		}
	}

	steps := decodeLines[envStep](t, w.read(defaultRun+"/metrics.jsonl"))
	if updates := []int{steps[0].Updates, steps[1].Updates}; !slices.Equal(updates, []int{2, 0}) {
		t.Errorf("the steps took %v updates, but the second has no signal", updates)
	}
	var rewards []float64
	for _, e := range decodeLines[trajectory](t, w.read(defaultRun+"/rollouts.jsonl"))[:4] {
		rewards = append(rewards, e.Reward)
	}
	for key, want := range map[string]float64{
		"train/task_reward/avg":                  (rewards[0] + rewards[1] + rewards[2] + rewards[3]) / 4,
		"train/task_reward_at_k_max/avg":         slices.Max(rewards),
		"train/root_reward/success_at_k_min/max": slices.Min(rewards),
		"train/num_steps/avg":                    2,
		"train/num_steps_mask":                   4,
		"train/optim/importance_weight_mean":     1,
		"progress/done_frac":                     0.25,
	} {
		if got, found := steps[0].Stats[key]; !found || got != want {
			t.Errorf("%s is %v, want %v", key, got, want)
		}
	}
	assertContains(t, w.read(defaultRun+"/evals.jsonl"), `"eval/num_tasks":1`, `"eval/task_reward/avg":`)
}

func (w *workspace) writePlatoonConfig() {
	w.write("platoon.yaml", fmt.Sprintf(`env: {name: "words.py:Words"}
rollout: {max_tokens: 4}
data: {shuffle: false}
train:
  model_name: %q
  context_window_length: 256
  batch_size: 1
  max_training_steps: 4
  max_staleness: 0
  lora_rank: 4
  optimizer: {learning_rate: 1e-2}
  workflow_config: {group_size: 4}
eval: {strategy: none}
checkpoint: {strategy: step, every: 1}
log_path: logs
stats: {experiment_name: words, trial_name: first}
`, w.Model))
}

type listedCheckpoint struct {
	Name      string
	Batch     int
	StatePath string `json:"state_path"`
}

func TestAPlatoonRunOutlivesItsWatchdog(t *testing.T) {
	t.Parallel()
	const folder = "logs/words/first"
	w := newWordsWorkspace(t)
	w.writePlatoonConfig()
	run := []string{"run", "--config", "platoon.yaml"}
	load := "checkpoint.load_checkpoint_path=" + w.Adapter
	w.write("hold", "one")
	hung := w.exit(7, "", append(run, "watchdog.timeout_seconds=0.3", "watchdog.exit_code=7", "train.batch_size=2", load)...)
	assertContains(t, hung.stderr, "watchdog")
	check(t, os.Remove(w.path("hold")))
	// That try took no step, so neither its settings nor its weights bind the next.
	w.succeed(append(run, "--train.max_training_steps", "2")...)
	w.assertAbsent(folder + "/inputs/model")
	assertContains(t, w.succeed(append(run, load)...).stderr, "resuming after step 2 of 4", "load_checkpoint_path does not decide")
	listed := decodeLines[listedCheckpoint](t, w.read(folder+"/checkpoints.jsonl"))
	if len(listed) != 4 || listed[0].Name != "000001" || listed[3].Name != "final" || listed[3].Batch != 4 {
		t.Fatalf("the checkpoints are %+v", listed)
	}

	w.succeed(append(run, "stats.trial_name=second", "train.max_staleness=1", "train.max_training_steps=3",
		"train.num_concurrent_rollout_workflow_workers=2", "checkpoint.load_checkpoint_path="+listed[3].StatePath)...)
	if w.read("logs/words/second/inputs/model/adapter_model.safetensors") != w.read(folder+adapterFile) {
		t.Error("the second run did not start from the first's weights")
	}
	for _, e := range decodeLines[trajectory](t, w.read("logs/words/second/rollouts.jsonl")) {
		for position, sampled := range e.Sequences[0].Mask {
			if lag := e.Step - 1 - e.Sequences[0].Versions[position]; sampled == 1 && (lag < 0 || lag > 1) {
				t.Fatalf("a token of step %d is %d steps behind", e.Step, lag)
			}
		}
	}
	assertContains(t, w.fail(append(run, "stats.trial_name=third", "env.name=number-search", "env.actions=tools", "checkpoint.load_checkpoint_path=tinker://a/weights/b")...),
		"checkpoint.load_checkpoint_path", "tinker_base_url")
}

func TestAnAReaLRunKeepsItsWarmupWhenMadeLonger(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("areal.yaml", fmt.Sprintf(`experiment_name: guess
trial_name: rank${actor.lora_rank}
total_train_steps: 4
gconfig: {max_new_tokens: 2}
workflow_config: {group_size: 2, rollout_config: {max_steps: 1}}
actor: {path: %q, lora_rank: 4, optimizer: {lr: 0.01, warmup_steps_proportion: 0.6}}
env: {name: number-search, actions: tools}
`, w.Model))
	w.succeed("run", "-c", "areal.yaml")
	w.succeed("run", "-c", "areal.yaml", "total_train_steps=5")
	var rates []float64
	for _, step := range decodeLines[envStep](t, w.read("runs/guess-rank4/metrics.jsonl")) {
		rates = append(rates, step.Stats["optim/lr"])
	}
	if !slices.Equal(rates, []float64{0.005, 0.01, 0.01, 0.01, 0.01}) {
		t.Errorf("the learning rates are %v", rates)
	}
}

func TestAPlatoonRunOnAServiceStartsFromItsWeights(t *testing.T) {
	t.Parallel()
	w := newWordsWorkspace(t)
	w.writePlatoonConfig()
	url := w.startService(t.TempDir()).url
	run := []string{"run", "--config", "platoon.yaml", "tinker_base_url=" + url}
	// Steps 1 and 2 share a state on the service, which must outlive the pruning of the first.
	w.succeed(append(run, "train.max_training_steps=3", "trainer.keep_checkpoints=2")...)
	listed := decodeLines[listedCheckpoint](t, w.read("logs/words/first/checkpoints.jsonl"))
	if listed[0].Batch != 2 || !strings.HasPrefix(listed[0].StatePath, "tinker://") {
		t.Fatalf("the checkpoints are %+v", listed)
	}
	w.succeed(append(run, "stats.trial_name=second", "train.max_training_steps=1", "train.context_window_length=2048",
		"env.name=number-search", "env.actions=tools", "env.max_steps=1", "checkpoint.load_checkpoint_path="+listed[0].StatePath)...)
	if w.read("logs/words/second"+adapterFile) != w.read("logs/words/first/checkpoints/step-2/adapter_model.safetensors") {
		t.Error("a run that learned nothing does not end with the weights that it loaded")
	}
}

// relayEnv rewards each trajectory with its place in the order in which the rollout's trajectories ended.
const relayEnv = `import copy


class Relay:
    def __init__(self):
        self.ended = []

    def tasks(self, split):
        return [{"goal": "go", "max_steps": 8}] if split == "train" else []

    def fork(self, task):
        return copy.copy(self)

    def reset(self, task):
        return ""

    def step(self, action):
        self.ended.append(self)
        return {"reward": {"place": len(self.ended)}, "done": True}
`

// The tiny model learns by heart to launch two sub-agents at once, and so do those until the budget runs out.
func TestRecursiveSubagentsRepeatExactly(t *testing.T) {
	t.Parallel()
	const cell = `<python>await asyncio.gather(*[launch_subagent("go",n) for n in (3,1)])</python>`
	w := newWordsWorkspace(t)
	w.write("relay.py", relayEnv)
	settings := []string{"env.name=relay.py:Relay", "data.group_size=2", "trainer.max_steps=1", "trainer.eval_step=null",
		"rollout.max_context_window=512", "rollout.top_k=1"}
	opening := decode[struct{ Conversation []map[string]string }](t,
		w.succeed(append([]string{"test", "--json", "env.max_steps=1"}, settings...)...).stdout).Conversation[:2]
	var shown strings.Builder
	for depth, budget := range []int{8, 3} {
		opening[1]["content"] = fmt.Sprint("go", strings.Repeat("\nThis is part of: go", depth), "\nStep budget: ", budget)
		messages := append(slices.Clone(opening), map[string]string{"role": "assistant", "content": cell})
		check(t, json.NewEncoder(&shown).Encode(map[string]any{"messages": messages}))
	}
	w.write("shown.jsonl", shown.String())
	w.write("warm.yml", fmt.Sprintf(`dataset_type: sft
data: {train_file: shown.jsonl, batch_size: 1}
model: {path: %q, qlora_rank: 32}
trainer: {max_steps: 100, learning_rate: 0.003}
engine: {device: cpu}
`, w.Model))
	w.succeed("run", "--config", "warm.yml", "--output", "runs/warm")

	settings = append(settings, "model.path=warm", "rollout.max_tokens=80")
	w.succeed(append([]string{"run"}, settings...)...)
	w.assertEqualsUnbroken(append(settings, "engine.threads=1", "sandbox.max_open=1")...)
	root := decodeLines[trajectory](t, w.read(defaultRun+"/rollouts.jsonl"))[0]
	if len(root.Children) != 2 || len(root.Children[0].Children) != 1 {
		t.Fatalf("the tree is not two children and a grandchild:\n%.3000s", w.read(defaultRun+"/rollouts.jsonl"))
	}
	if grandchild := root.Children[0].Children[0]; root.Reward != 4 || !(grandchild.Advantage < 0) || root.Advantage != 0 {
		t.Errorf("the root has a reward of %v and an advantage of %v, and its grandchild %v", root.Reward, root.Advantage, grandchild.Advantage)
	}
	if s := decodeLines[envStep](t, w.read(defaultRun+"/metrics.jsonl"))[0]; s.Subagents != 6 || s.Stats["train/reward/place/avg"] != 2.5 {
		t.Errorf("got %+v", s)
	}
	if w.read(defaultRun+adapterFile) == w.read("runs/warm"+adapterFile) {
		t.Error("the sub-agents taught nothing")
	}
}

func TestARewardThatWasNeverGivenCountsAsZero(t *testing.T) {
	t.Parallel()
	w := newWordsWorkspace(t)
	w.write("words.py", strings.Replace(wordsEnv, `{"success": score}`, `{"success": 1} if self.goal == "flat" else {}`, 1))
	w.write("tasks.jsonl", `{"goal": "flat", "max_steps": 1}`+"\n"+`{"goal": "one", "max_steps": 1}`)
	assertContains(t, w.succeed("eval", "--json", "data.eval_file=tasks.jsonl").stdout, `"rewards":{"success":0.5}`, `"pass_at_k":{"1":0.5}`)
}

func TestTasksComeFromAnyDataFile(t *testing.T) {
	t.Parallel()
	w := newWordsWorkspace(t)
	settings := []string{"env.name=number-search", "env.actions=tools", "data.train_file=tasks.csv", "data.columns.misc=puzzle",
		"rollout.max_context_window=2048"}
	const table = "goal,max_steps,puzzle\nGuess.,1.0,\"{'low': 0, 'high': 9, 'target': 4}\"\n"
	w.write("tasks.csv", table+"Guess.,many,\"{'low': 0, 'high': 9, 'target': 5}\"\nGuess.,1,{\n")
	assertContains(t, w.fail(append([]string{"check"}, settings...)...), "tasks.csv:3: max_steps", "tasks.csv:4: misc")
	w.write("tasks.csv", table)
	assertContains(t, w.succeed(append([]string{"eval"}, settings...)...).stdout, "1 row of tasks.csv", "success")
	assertContains(t, w.fail("check", "env.name=numbersearch"), "command line", "the nearest is number-search")
	assertContains(t, w.succeed("check").stdout, "its tasks are not known before the run", "memory plan")
}
