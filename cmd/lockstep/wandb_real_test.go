//go:build wandb

package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// useWandB gives the workspace the real package, which can reach only the stand-in that is returned.
func (w *workspace) useWandB(t *testing.T) *wandbStandIn {
	python := os.Getenv("LOCKSTEP_WANDB_PYTHON")
	if python == "" {
		t.Fatal("LOCKSTEP_WANDB_PYTHON must name a Python that has wandb: use `make check-wandb`")
	}
	service := newWandBStandIn(t)
	w.env = append(w.env, "LOCKSTEP_PYTHON="+python, "WANDB_MODE=", "WANDB_API_KEY=", "WANDB_BASE_URL="+service.URL,
		"WANDB_ERROR_REPORTING=false", "WANDB__FILE_STREAM_TRANSMIT_INTERVAL=1",
		"TMPDIR="+w.dir, "HOME="+w.dir, "XDG_CACHE_HOME="+w.dir, "XDG_CONFIG_HOME="+w.dir, "XDG_DATA_HOME="+w.dir)
	return service
}

func (w *workspace) runID(folder string) string {
	return decode[struct{ ID string }](w.t, w.read(folder+"/run.json")).ID
}

// assertHasSteps checks that W&B has each line of metrics.jsonl once, in order. Timings differ in a repeated step.
func (w *workspace) assertHasSteps(run standInRun, folder string, timings bool) {
	w.t.Helper()
	lines := decodeLines[object](w.t, w.read(folder+"/metrics.jsonl"))
	if len(run.history) != len(lines) {
		w.t.Fatalf("W&B has %d steps of %d: %.300q", len(run.history), len(lines), run.history)
	}
	for i, line := range lines {
		want, got := object{"_step": line["step"], "_timestamp": line["time"]}, decode[object](w.t, run.history[i])
		for key, value := range line {
			section, isSection := value.(object)
			if !isSection {
				want[key] = value
			}
			for name, inner := range section {
				want[strings.TrimPrefix(key+"/"+name, "stats/")] = inner
			}
		}
		for key, value := range want {
			varies := strings.Contains(key, "tim") || strings.Contains(key, "seconds") || key == "memory_bytes"
			if got[key] != value && (timings || !varies) {
				w.t.Errorf("step %d: %s is %v in W&B, and %v in the log", i+1, key, got[key], value)
			}
		}
	}
}

func (w *workspace) assertKeyIsNowhere(said, folder string) {
	w.t.Helper()
	texts := w.contents(folder)
	texts["the output"] = said
	for name, text := range texts {
		if strings.Contains(text, wandbKey) {
			w.t.Errorf("the key is in %s", name)
		}
	}
	w.assertAbsent(".netrc")
	if left, _ := filepath.Glob(w.path("lockstep-wandb-*")); left != nil {
		w.t.Errorf("W&B's logs are left in %q", left)
	}
}

// wandbProcesses returns the command lines of the worker and of what it started, which stand in its temporary folder.
func (w *workspace) wandbProcesses() (commands []string) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if dir, _ := os.Readlink(link); strings.HasPrefix(dir, w.path("lockstep-wandb-")) {
			command, _ := os.ReadFile(filepath.Join(filepath.Dir(link), "cmdline"))
			commands = append(commands, string(command))
		}
	}
	return commands
}

func awaitWandB(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until ", what)
		}
	}
}

func hang(_ http.ResponseWriter, r *http.Request) bool {
	<-r.Context().Done()
	return true
}

func TestRealWandBReadsBackAnOfflineRun(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	service := w.useWandB(t)
	w.env = append(w.env, "WANDB_MODE=offline")
	w.write("config.yml", w.read("config.yml")+"evals: [{name: quick, step: 2}]\n"+
		"wandb: {project: p, entity: team, name: n, group: g, tags: [a b, c], notes: so, api_key: "+wandbKey+"}\n")
	said := w.succeed("run", "data.eval_file=train.jsonl").stderr
	said += w.succeed("run", "data.eval_file=train.jsonl", "--resume", "trainer.max_steps=5").stderr
	w.assertKeyIsNowhere(said, defaultRun)
	copies, _ := filepath.Glob(w.path(defaultRun + "/wandb/offline-run-*"))
	if len(copies) != 1 || service.requestCount() > 0 || strings.Contains(said, "W&B") {
		t.Fatalf("got the copies %q and %d requests:\n%s", copies, service.requestCount(), said)
	}

	sync := exec.CommandContext(t.Context(), os.Getenv("LOCKSTEP_WANDB_PYTHON"), "-m", "wandb", "sync", copies[0])
	sync.Dir, sync.Env = w.dir, append(w.command().Env, "WANDB_MODE=online", "WANDB_API_KEY="+wandbKey)
	if output, err := sync.CombinedOutput(); err != nil {
		t.Fatalf("wandb sync: %v\n%s", err, output)
	}
	run := service.run(w.runID(defaultRun))
	w.assertHasSteps(run, defaultRun, true)
	assertContains(t, fmt.Sprint(run.fields), "project:p ", "entity:team", "displayName:n ", "groupName:g ", "tags:[a b c]", "notes:so", `"max_steps":5`)
	type report struct {
		Step       int
		RewardMean float64 `json:"reward_mean"`
	}
	evals := decodeLines[report](t, w.read(defaultRun+"/evals.jsonl"))
	for _, e := range evals {
		if got := decode[object](t, run.history[e.Step-1])["evals/quick/reward_mean"]; got != e.RewardMean {
			t.Errorf("the evaluation %+v is %v in W&B", e, got)
		}
	}
	result := decode[struct{ After report }](t, w.read(defaultRun+"/eval.json"))
	if got := decode[object](t, run.summary)["held_out/after/reward_mean"]; got != result.After.RewardMean || len(evals) != 2 {
		t.Errorf("the result %+v is %v in W&B, after %d evaluations", result, got, len(evals))
	}
}

func TestRealWandBGoesOnAfterAKill(t *testing.T) {
	t.Parallel()
	const folder, id = "logs/words/first", "earlier1"
	w := newWordsWorkspace(t)
	service := w.useWandB(t)
	w.writePlatoonConfig()
	w.exit(0, wandbKey, "login", "wandb")
	args := []string{"run", "-c", "platoon.yaml", "checkpoint.every=2", "eval.strategy=step", "eval.every=2", "stats.wandb.notes=so"}
	w.write("hold", "four")
	killed := w.command(append(args, "stats.wandb.resume_run_id="+id)...)
	check(t, killed.Start())
	awaitWandB(t, "W&B has the step after the checkpoint", func() bool { return len(service.run(id).history) == 3 })
	commands := strings.Join(w.wandbProcesses(), "\n")
	assertContains(t, commands, "wandb-core", "--no-observability")
	service.cause(hang)
	check(t, killed.Process.Kill())
	_ = killed.Wait()
	awaitWandB(t, "the worker and wandb-core are gone", func() bool { return w.wandbProcesses() == nil })

	service.cause(nil)
	w.write("hold", "")
	said := w.succeed(append(args, "stats.wandb.tags=again")...).stderr
	assertContains(t, said, "resuming after step 2", "/team/words/runs/"+id+", resumed")
	run := service.run(id)
	w.assertHasSteps(run, folder, false)
	assertContains(t, run.history[1], `"eval/task_reward/avg":`)
	assertContains(t, run.history[3], `"eval/task_reward/avg":`, `"train/task_reward/avg":`)
	assertContains(t, fmt.Sprint(run.fields), "displayName:first", "groupName:words_first", "again")
	assertContains(t, w.read(folder+"/checkpoints.jsonl"), `"wandb_run_id":"`+id+`"`)
	w.assertKeyIsNowhere(said+commands, folder)
	if run.exitCode == nil || *run.exitCode != 0 || strings.Contains(said, "W&B") {
		t.Errorf("the run did not end well in W&B:\n%s", said)
	}
}

func TestRealWandBInTroubleCostsOneWarningAndNoStep(t *testing.T) {
	t.Parallel()
	refuseUploads := func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasSuffix(r.URL.Path, "/file_stream")
		if refused {
			http.Error(w, "not with "+wandbKey, http.StatusForbidden)
		}
		return refused
	}
	for name, c := range map[string]struct {
		trouble          func(http.ResponseWriter, *http.Request) bool
		settings, reason string
	}{
		"hanging":   {hang, "wandb.finish_timeout=5", "wandb.finish_timeout"},
		"dead":      {nil, "wandb.finish_timeout=5 wandb.base_url=DEAD wandb.api_key=" + wandbKey, "wandb.finish_timeout"},
		"refusing":  {refuseUploads, "", "the service refused"},
		"wrong key": {nil, "wandb.api_key=" + wandbKey + "x", "error 401"},
		"no key":    {nil, "wandb.base_url=DEAD", "lockstep login wandb"}, // the stored one is for another address
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t)
			service, dead := w.useWandB(t), newWandBStandIn(t)
			w.exit(0, wandbKey, "login", "wandb")
			service.cause(c.trouble)
			dead.cause(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
			said := w.succeed(strings.Fields("run wandb.project=p " + strings.Replace(c.settings, "DEAD", dead.URL, 1))...).stderr
			assertWarnsOnceOfWandB(t, said, c.reason)
			awaitWandB(t, "the worker and wandb-core are gone", func() bool { return w.wandbProcesses() == nil })

			service.cause(nil)
			said += w.succeed("run", "--resume", "wandb.project=p").stderr
			w.assertHasSteps(service.run(w.runID(defaultRun)), defaultRun, true)
			w.assertKeyIsNowhere(said, defaultRun)
		})
	}
}
