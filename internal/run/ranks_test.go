package run_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/fixture"
	"lockstep/internal/ranks"
	"lockstep/internal/run"
	"lockstep/internal/team"
)

type cpu struct{}

func (cpu) Plan(ctx context.Context, b run.Base, l engine.Limits) (engine.MemoryPlan, error) {
	return lockstep.Plan(ctx, b.Name, lockstep.Options{Device: "cpu", Threads: 1, Limits: l})
}

func (cpu) Open(ctx context.Context, b run.Base, l engine.Limits) (*engine.Engine, io.Closer, error) {
	model, err := lockstep.Open(ctx, b.Name, lockstep.Options{Device: "cpu", Threads: 1, Limits: l})
	if err != nil {
		return nil, nil, err
	}
	return model.Engine, model, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const wordsEnv = `class Words:
    def tasks(self, split):
        return [{"id": goal, "goal": goal, "max_steps": 2} for goal in (("one", "flat", "three", "four", "five") if split == "train" else ("six", "seven"))]

    def reset(self, task):
        self.goal = task.goal
        return ""

    def step(self, action):
        return {"observation": "more", "reward": {"success": 0 if self.goal == "flat" else sum(action.text.encode()) % 8 / 8}}
`

// cluster has a copy of one project for each rank, so that only rank 0 sees the runs.
type cluster struct {
	fixture.Fixture
	t        *testing.T
	projects []string
	link     func(ranks.Group) ranks.Group
	shown    strings.Builder // by rank 0
}

func newCluster(t *testing.T) *cluster {
	t.Setenv("LOCKSTEP_STATE_DIR", t.TempDir())
	t.Setenv("WANDB_MODE", "disabled")
	c := &cluster{Fixture: fixture.LoadWithTokenizer(t, "qwen3"), t: t, link: func(g ranks.Group) ranks.Group { return g }}
	files := map[string]string{"words.py": wordsEnv, "config.yml": fmt.Sprintf(`project_name: tiny
dataset_type: rl
data: {batch_size: 4, group_size: 4}
model: {path: %q, qlora_rank: 4}
rollout: {max_tokens: 6, max_context_window: 256}
trainer: {max_steps: 2, learning_rate: 0.01}
`, c.Model)}
	for i := range 5 { // so the second batch has one row
		words := strings.Repeat("word ", i+1)
		files["train.jsonl"] += fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "rewards": ["length"], "metadata": {"max_length": 1}}`+"\n", words)
		files["sft.jsonl"] += fmt.Sprintf(`{"messages": [{"role": "user", "content": "go"}, {"role": "assistant", "content": %q}]}`+"\n", words)
		files["text.jsonl"] += fmt.Sprintf(`{"text": %q}`+"\n", words)
	}
	for range 3 {
		dir := t.TempDir()
		for name, text := range files {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
		}
		c.projects = append(c.projects, dir)
	}
	return c
}

// train starts or resumes the named run on so many ranks, and returns how rank 0 ended.
func (c *cluster) train(name string, size int, settings ...string) error {
	results := make([]error, size)
	var all sync.WaitGroup
	for rank, group := range ranks.InProcess(size, time.Minute) {
		all.Go(func() {
			o := run.Options{Dir: c.projects[rank], Console: console.New(io.Discard), Train: run.TrainOptions{Resume: true}}
			if rank == 0 {
				o.Console = console.New(&c.shown)
			}
			o.Overrides = append([]string{"project_name=" + name}, settings...)
			if size > 1 {
				o.Team = team.New(c.link(group), time.Minute, o.Console.Blank)
			}
			ctx := c.t.Context()
			results[rank] = o.Team.Finish(run.Each(ctx, o, func(*run.Job) run.Device { return cpu{} },
				func(j *run.Job) error { return j.Train(ctx, cpu{}, io.Discard) }))
		})
	}
	all.Wait()
	for rank, err := range results[1:] {
		if (err == nil) != (results[0] == nil) || err != nil && !ranks.IsAgreed(err) {
			c.t.Errorf("rank 0 ended with %v, and rank %d with %v", results[0], rank+1, err)
		}
		if _, err := os.Stat(filepath.Join(c.projects[rank+1], "runs")); err == nil {
			c.t.Errorf("rank %d made a run folder", rank+1)
		}
	}
	return results[0]
}

// read leaves out the projects' folders, which rows are named after.
func (c *cluster) read(name, file string) string {
	text, err := os.ReadFile(filepath.Join(c.projects[0], "runs", name, file))
	must(c.t, err)
	return strings.NewReplacer(c.projects[0], "", c.projects[1], "", c.projects[2], "").Replace(string(text))
}

func (c *cluster) lines(name, file string) (lines []map[string]any) {
	for text := range strings.Lines(c.read(name, file)) {
		var line map[string]any
		must(c.t, json.Unmarshal([]byte(text), &line))
		lines = append(lines, line)
	}
	return lines
}

var timesAndMemory = regexp.MustCompile(`^time$|_seconds$|[/_]time$|^time/|^timing/|^memory_bytes$`)

// assertClose compares two JSON values, but for times and memory.
func assertClose(t *testing.T, key string, got, want any) {
	t.Helper()
	if timesAndMemory.MatchString(key) {
		return
	}
	switch want := want.(type) {
	case map[string]any:
		got, _ := got.(map[string]any)
		for name := range want {
			assertClose(t, name, got[name], want[name])
		}
	case []any:
		got, _ := got.([]any)
		if len(got) != len(want) {
			t.Fatalf("%s has %d values, want %d", key, len(got), len(want))
		}
		for i := range want {
			assertClose(t, key, got[i], want[i])
		}
	case float64:
		if got, ok := got.(float64); !ok || math.Abs(got-want) > 1e-4*math.Abs(want)+1e-6 {
			t.Errorf("%s is %v, want %v", key, got, want)
		}
	default:
		if got != want {
			t.Errorf("%s is %v, want %v", key, got, want)
		}
	}
}

func TestThreeRanksTakeTheStepsOfOne(t *testing.T) {
	c := newCluster(t)
	// With a rate of nearly 0, the steps after the first begin with the same weights too.
	common := []string{"model.adapter=" + c.Adapter, "trainer.learning_rate=1e-30", "trainer.eval_step=2"}
	for name, settings := range map[string][]string{
		"rl":       {"trainer.minibatches=2", "algorithm.scale_rewards=batch", "data.eval_file=train.jsonl"},
		"sequence": {"algorithm.aggregation=sequence", "algorithm.adv_estimator=reinforce", "engine.reuse_forward=false"},
		"distill":  {"dataset_type=distill", "teacher.path=" + c.Model},
		"sft":      {"dataset_type=sft", "data.train_file=sft.jsonl", "data.eval_file=sft.jsonl"},
		"midtrain": {"dataset_type=midtrain", "data.train_file=text.jsonl"},
		"agent": {"env.name=words.py:Words", "data.train_file=null", "trainer.skip_empty=true", "trainer.minibatches=4",
			"algorithm.kl_penalty_coef=0", "engine.check_every=1", "data.group_size=2"},
	} {
		t.Run(name, func(t *testing.T) {
			c.t = t
			one, three := name+"-1", name+"-3"
			must(t, c.train(one, 1, slices.Concat(common, settings)...))
			must(t, c.train(three, 3, slices.Concat(common, settings)...))
			for _, file := range []string{"metrics.jsonl", "evals.jsonl"} {
				got, want := c.lines(three, file), c.lines(one, file)
				if len(got) != len(want) {
					t.Fatalf("%s has %d lines, want %d", file, len(got), len(want))
				}
				for i := range want {
					assertClose(t, file, got[i], want[i])
				}
			}
			c.assertSameFiles(three, one)
		})
	}
}

// assertSameFiles compares the rollouts byte for byte, the held-out scores, and the number of events in each file.
func (c *cluster) assertSameFiles(got, want string) {
	folder := os.DirFS(filepath.Join(c.projects[0], "runs", want))
	must(c.t, fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == "rollouts.jsonl":
			theirs, ours := strings.Split(c.read(got, path), "\n"), strings.Split(c.read(want, path), "\n")
			for i := range ours {
				if i >= len(theirs) || theirs[i] != ours[i] {
					return fmt.Errorf("line %d of %s is\n%s\nwant\n%s", i+1, path, theirs[min(i, len(theirs)-1)], ours[i])
				}
			}
		case path == "eval.json":
			var theirs, ours any
			must(c.t, errors.Join(json.Unmarshal([]byte(c.read(got, path)), &theirs), json.Unmarshal([]byte(c.read(want, path)), &ours)))
			assertClose(c.t, path, theirs, ours)
		case err == nil && strings.HasPrefix(entry.Name(), "events_"):
			if strings.Count(c.read(got, path), "\n") != strings.Count(c.read(want, path), "\n") {
				c.t.Errorf("%s has other events", path)
			}
		}
		return err
	}))
}

func TestRanksResumeAndContinueRunsThatOnlyTheFirstSees(t *testing.T) {
	c := newCluster(t)
	const adapter = "adapter/adapter_model.safetensors"
	must(t, c.train("whole", 2, "trainer.max_steps=4"))
	must(t, c.train("halves", 2))
	must(t, c.train("halves", 2, "trainer.max_steps=4"))
	must(t, c.train("halves", 3, "trainer.max_steps=4")) // it has finished
	if c.read("halves", adapter) != c.read("whole", adapter) {
		t.Error("the resumed run has another adapter")
	}
	must(t, c.train("next-1", 1, "model.path=whole", "trainer.max_steps=1"))
	must(t, c.train("next-3", 3, "model.path=whole", "trainer.max_steps=1"))
	c.assertSameFiles("next-3", "next-1")
}

func TestRanksOverlapRolloutsWithTraining(t *testing.T) {
	c := newCluster(t)
	must(t, c.train("stale", 3, "trainer.max_steps=6", "trainer.max_staleness=2", "trainer.eval_step=3"))
	if steps, episodes := len(c.lines("stale", "metrics.jsonl")), len(c.lines("stale", "rollouts.jsonl")); steps != 6 || episodes != 3*5*4 {
		t.Errorf("%d steps had %d episodes", steps, episodes)
	}
}

func assertFails(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("%q is missing from: %v", part, err)
		}
	}
}

func TestRanksWithDifferentJobsAreRefused(t *testing.T) {
	c := newCluster(t)
	assertFails(t, c.train("remote", 2, "engine.url=http://127.0.0.1:1"), "engine.url cannot be used by 2 ranks")
	for name, edit := range map[string][2]string{"config.yml": {"0.01", "0.02"}, "train.jsonl": {"word", "other"}} {
		path := filepath.Join(c.projects[2], name)
		text, err := os.ReadFile(path)
		must(t, cmp.Or(err, os.WriteFile(path, []byte(strings.Replace(string(text), edit[0], edit[1], 1)), 0o666)))
	}
	assertFails(t, c.train("other", 3), "rank 2 does not have", "another set of rows", "trainer.learning_rate is 0.02, not 0.01")
	must(t, os.Remove(filepath.Join(c.projects[1], "train.jsonl")))
	assertFails(t, c.train("missing", 2), "rank 1: ", "train.jsonl")
}

func TestTheNoticesOfOtherRanksAreShownOnce(t *testing.T) {
	c := newCluster(t)
	const rewards = `from rnow.core import RewardArgs, reward


@reward
def keyed(args: RewardArgs, messages: list) -> float:
    return len(args.secrets["JUDGE_API_KEY"])
`
	for _, dir := range c.projects {
		must(t, os.WriteFile(filepath.Join(dir, "rewards.py"), []byte(rewards), 0o666))
		must(t, os.WriteFile(filepath.Join(dir, "train.jsonl"), []byte(`{"messages": [{"role": "user", "content": "go"}], "rewards": ["keyed"]}`), 0o666))
	}
	must(t, os.WriteFile(filepath.Join(c.projects[0], ".env"), []byte("JUDGE_API_KEY=hunter2hunter2"), 0o600))
	c.projects[2] = c.projects[1] // as a notice names the folder
	must(t, c.train("keyed", 3, "trainer.max_steps=1"))
	notices := regexp.MustCompile(`notice: (.*?): .*JUDGE_API_KEY, which is not set`).FindAllStringSubmatch(c.shown.String(), -1)
	if len(notices) != 1 || notices[0][1] != "rank 1" {
		t.Errorf("rank 0 showed:\n%s", &c.shown)
	}
}

// faultyLink gives rank 1 another sum than the rest.
type faultyLink struct{ ranks.Group }

func (l faultyLink) Sum(ctx context.Context, addr uintptr, count int) error {
	err := l.Group.Sum(ctx, addr, count)
	if l.Rank() == 1 {
		**(**float32)(unsafe.Pointer(&addr)) = 1
	}
	return err
}

func TestRanksNoticeThatTheirWeightsHaveParted(t *testing.T) {
	c := newCluster(t)
	c.link = func(g ranks.Group) ranks.Group { return faultyLink{g} }
	assertFails(t, c.train("parted", 2), "the weights of rank 1 have parted")
}
