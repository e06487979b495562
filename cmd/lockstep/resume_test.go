package main

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"lockstep/internal/filelock"
	"lockstep/internal/fixture"
)

const checkpoints = defaultRun + "/checkpoints"

// contents returns every file under dir.
func (w *workspace) contents(dir string) map[string]string {
	files := map[string]string{}
	check(w.t, filepath.WalkDir(w.path(dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = w.read(path)
		}
		return err
	}))
	return files
}

// failUnchanged is fail, for a command that must leave dir as it is.
func (w *workspace) failUnchanged(dir string, args ...string) string {
	w.t.Helper()
	before := w.contents(dir)
	stderr := w.fail(args...)
	if !maps.Equal(before, w.contents(dir)) {
		w.t.Errorf("lockstep %s changed %s", strings.Join(args, " "), dir)
	}
	return stderr
}

func (w *workspace) assertHolds(dir string, want ...string) {
	w.t.Helper()
	entries, err := os.ReadDir(w.path(dir))
	check(w.t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if !slices.Equal(names, want) {
		w.t.Errorf("%s holds %v, want %v", dir, names, want)
	}
}

// assertEqualsUnbroken compares the default run with one that has these settings from start to end.
func (w *workspace) assertEqualsUnbroken(settings ...string) {
	w.t.Helper()
	w.succeed(append([]string{"run", "--output", "whole"}, settings...)...)
	for _, file := range []string{adapterFile, "/rollouts.jsonl"} {
		if w.read(defaultRun+file) != w.read("whole"+file) {
			w.t.Errorf("%s is not that of an unbroken run", file)
		}
	}
	sameStep := func(a, b step) bool { return a.Step == b.Step && *a.Loss == *b.Loss && a.GradNorm == b.GradNorm }
	if !slices.EqualFunc(w.steps(), decodeLines[step](w.t, w.read("whole/metrics.jsonl")), sameStep) {
		w.t.Errorf("the metrics are\n%s", w.read(defaultRun+"/metrics.jsonl"))
	}
}

func TestThreeStepsAndThreeMoreAreSix(t *testing.T) {
	w := newWorkspace(t)
	// The starting adapter must count once, and stay the KL reference.
	settings := []string{"model.adapter=" + w.Adapter, "trainer.updates_per_batch=2", "trainer.warmup_steps=5"}
	run := append([]string{"run", "--resume"}, settings...)
	w.succeed(run...)
	assertContains(t, w.succeed(append(run, "trainer.max_steps=6", "engine.threads=1")...).stderr, "resuming after step 3 of 6")
	w.assertEqualsUnbroken(append(settings, "trainer.max_steps=6")...)

	before := w.contents(defaultRun)
	assertContains(t, w.succeed(append(run, "trainer.max_steps=6")...).stderr, "has finished")
	if !maps.Equal(before, w.contents(defaultRun)) {
		t.Error("resuming a finished run changed it")
	}
	if output, err := exec.Command("sh", "-c", `cd "$0" && sha256sum -c SHA256SUMS`, w.path(checkpoints+"/step-6")).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}

func TestAResumedRunKeepsTheDateInItsPrompts(t *testing.T) {
	w := newWorkspace(t)
	w.write(w.Model+"/chat_template.jinja", `{{ strftime_now("%H:%M:%S") }}{% for m in messages %}{{ m.content }}{% endfor %}`)
	w.succeed("run", "data.batch_size=3", "data.shuffle=false", "trainer.max_steps=1")
	w.env = append(w.env, "TZ=Etc/GMT-7")
	time.Sleep(time.Second) // for a machine without time zones
	w.succeed("run", "data.batch_size=3", "data.shuffle=false", "trainer.max_steps=2", "--resume")
	episodes := w.episodes()
	prompt := func(e episode) []int32 { return e.Sequences[0].Tokens[:slices.Index(e.Sequences[0].Mask, 1)] }
	if first, second := prompt(episodes[0]), prompt(episodes[len(episodes)/2]); !slices.Equal(first, second) {
		t.Errorf("the prompt was %v, and became %v", first, second)
	}
}

func TestOldCheckpointsArePruned(t *testing.T) {
	w := newWorkspace(t)
	w.write("rewards.py", "import time\nfrom rnow.core import RewardArgs, reward\n@reward\n"+
		"def slow(args: RewardArgs, messages: list) -> float:\n    time.sleep(0.002)\n    return 1.0\n")
	w.write("train.jsonl", promptRow("one", `"rewards": ["slow"]`))
	w.succeed("run", "trainer.max_steps=6", "trainer.save_step=2", "trainer.save_interval=0.001")
	w.assertHolds(checkpoints, "step-2", "step-4", "step-5", "step-6")
	w.succeed("run", "--resume", "trainer.max_steps=7", "trainer.save_step=2", "trainer.keep_checkpoints=3")
	w.assertHolds(checkpoints, "step-5", "step-6", "step-7")
}

func TestResumingLosesNoResultOrFileOfTheUsers(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "trainer.save_step=2")
	w.write(defaultRun+"/adapter/README.md", "a model card")
	w.succeed("run", "--resume", "trainer.max_steps=7", "trainer.save_step=5")
	w.assertHolds(checkpoints, "step-2", "step-3", "step-5", "step-7")
	assertContains(t, w.read(defaultRun+"/adapter-step-3/README.md"), "a model card")
}

func TestARunOutlivesTheAdaptersThatItBeganWith(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "--output", "first", "trainer.max_steps=2", "trainer.save_step=1")
	settings := []string{"dataset_type=distill", "model.adapter=first/checkpoints/step-1", "teacher.path=first"}
	w.succeed(append([]string{"run", "trainer.max_steps=1"}, settings...)...)
	w.succeed(append([]string{"run", "--output", "whole"}, settings...)...)
	w.succeed("run", "--output", "first", "--resume", "trainer.keep_checkpoints=2")

	resume := append([]string{"run", "--resume"}, settings...)
	for _, role := range []string{"model", "teacher"} { // the one was pruned, and the other replaced
		advice := role + ".adapter=" + defaultRun + "/inputs/" + role
		assertContains(t, w.failUnchanged(defaultRun, resume...), advice)
		resume = append(resume, advice)
	}
	w.succeed(resume...)
	if w.read(defaultRun+adapterFile) != w.read("whole"+adapterFile) {
		t.Error("the adapter is not that of an unbroken run")
	}
}

func TestADamagedCheckpointIsNamedAndTheOneBeforeIsUsed(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "trainer.save_step=1")
	optimizer := []byte(w.read(checkpoints + "/step-3/optimizer.safetensors"))
	optimizer[len(optimizer)/2] ^= 1
	w.write(checkpoints+"/step-3/optimizer.safetensors", string(optimizer))
	check(t, os.Remove(w.path(checkpoints+"/step-2/SHA256SUMS")))

	assertContains(t, w.succeed("run", "--resume", "trainer.max_steps=4").stderr,
		"step-3 is damaged", "optimizer.safetensors does not match", "step-2 is damaged", "resuming after step 1")
	w.assertEqualsUnbroken("trainer.max_steps=4")
	w.assertHolds(checkpoints, "step-1", "step-2.damaged", "step-3.damaged", "step-4")
	w.assertHolds(defaultRun, "adapter", "adapter-step-3", "checkpoints", "metrics.jsonl", "rollouts.jsonl", "run.json")
}

func TestAResumeSaysWhatDiffers(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "trainer.schedule=linear")
	w.write("other.jsonl", strings.Replace(w.read("train.jsonl"), `"max_length": 1`, `"max_length": 2`, 1))
	retemplated := fixture.LoadWithTokenizer(t, "qwen3").Model
	fixture.EditJSON(t, filepath.Join(retemplated, "generation_config.json"), map[string]any{"eos_token_id": 5})
	retrained := fixture.LoadWithTokenizer(t, "qwen3").Model
	weights := []byte(w.read(retrained + "/model.safetensors"))
	weights[len(weights)-2] ^= 1
	w.write(retrained+"/model.safetensors", string(weights))

	for setting, want := range map[string]string{
		"trainer.learning_rate=0.02":  "trainer.learning_rate was 0.01, and is now 0.02",
		"trainer.max_steps=2":         "it has taken 3 steps",
		"trainer.max_steps=4":         "its linear schedule spans 3 steps",
		"data.train_file=other.jsonl": "rows are not those that it read from train.jsonl",
		"model.path=" + retemplated:   "another model generation_config.json",
		"model.path=" + retrained:     "another model weights",
		"model.adapter=" + w.Adapter:  "another model adapter",
		"engine.memory=265MiB":        "to sum its gradients as before, in micro-batches of up to 4096 tokens",
	} {
		assertContains(t, w.failUnchanged(defaultRun, "run", "--resume", "trainer.schedule=linear", setting), want)
	}
}

func TestAResumeTakesTheSameInputsFromElsewhere(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run")
	w.write("windows.jsonl", "\ufeff"+strings.ReplaceAll(w.read("train.jsonl"), "\n", "\r\n"))
	w.write("rewards.py", "")
	check(t, os.Remove(w.path(defaultRun+"/rollouts.jsonl")))
	moved := fixture.LoadWithTokenizer(t, "qwen3").Model
	out := w.succeed("run", "--resume", "trainer.max_steps=4", "data.train_file=windows.jsonl", "model.path="+moved)
	assertContains(t, out.stderr, "these have changed: rewards.py", "rollouts.jsonl was changed or removed", "resuming after step 3")
}

func TestAResumeKeepsThePackingOfATightStart(t *testing.T) {
	w := newWorkspace(t)
	settings := []string{"rollout.max_tokens=40", "data.group_size=8", "data.batch_size=3"}
	w.succeed(append([]string{"run", "trainer.max_steps=1", "engine.memory=265MiB"}, settings...)...)
	w.succeed(append([]string{"run", "--resume", "trainer.max_steps=2"}, settings...)...)
	w.assertEqualsUnbroken(append(settings, "trainer.max_steps=2", "engine.memory=265MiB")...)
	w.succeed(append([]string{"run", "--output", "loose", "trainer.max_steps=2"}, settings...)...)
	if w.read("loose"+adapterFile) == w.read("whole"+adapterFile) {
		t.Error("the budget does not change the packing, so this test shows nothing")
	}
}

func TestAFolderHasOneWriter(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run")
	lock, err := filelock.Acquire(t.Context(), w.path(defaultRun+"/.lock"), func() {})
	check(t, err)
	assertContains(t, w.failUnchanged(defaultRun, "run", "--resume", "trainer.max_steps=4"), "another lockstep is writing")
	check(t, lock.Close())
}

func TestAFullDiskLeavesTheLastCheckpointGood(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "trainer.max_steps=2")
	// A log that cannot grow.
	check(t, os.Symlink("/dev/full", w.path(defaultRun+"/evals.jsonl")))
	stderr := w.fail("run", "--resume", "trainer.max_steps=4", "trainer.eval_step=3")
	assertContains(t, stderr, "evals.jsonl", "The disk is full", "--resume goes on from "+checkpoints+"/step-")
	check(t, os.Remove(w.path(defaultRun+"/evals.jsonl")))

	// A checkpoint that is cut off halfway.
	cmd := w.command("run", "--resume", "trainer.max_steps=4", "trainer.save_step=1")
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -f 80 && exec "$0" "$@"`}, cmd.Args...)
	output, _ := cmd.CombinedOutput()
	assertContains(t, string(output), "saving the checkpoint of step", "file too large")

	w.succeed("run", "--resume", "trainer.max_steps=4")
	w.assertEqualsUnbroken("trainer.max_steps=4")
}

func TestDivergenceLeavesTheLastCheckpointGood(t *testing.T) {
	w := newWorkspace(t)
	w.write("train.jsonl", strings.Repeat(`{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}`+"\n", 2))
	stderr := w.fail("run", "dataset_type=sft", "trainer.learning_rate=1e30", "trainer.save_step=1", "trainer.max_steps=9")
	assertContains(t, stderr, "lower the learning rate", "--resume goes on from")
	assertContains(t, w.read(defaultRun+"/run.json"), `"status": "failed"`)
	_, last, _ := strings.Cut(strings.TrimSpace(stderr), "goes on from ")
	w.succeed("export", last, "--output", "exported")
}
