package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"lockstep/internal/fixture"
)

// assertSameRun compares two run folders in every bit that was sampled or trained.
func (w *workspace) assertSameRun(local, remote string) {
	w.t.Helper()
	for _, name := range []string{"/rollouts.jsonl", adapterFile, "/adapter/adapter_config.json"} {
		if _, err := os.Stat(w.path(local + name)); (err == nil || name == adapterFile) && w.read(local+name) != w.read(remote+name) {
			w.t.Errorf("%s differs between %s and %s", name, local, remote)
		}
	}
}

func TestARemoteRunIsTheLocalOneInEveryBit(t *testing.T) {
	w := newWorkspace(t)
	service := w.startService(t.TempDir())
	w.write("chats.jsonl", `{"messages": [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two three"}]}`+"\n")
	// The first must stay first: the service sizes its tape by the steps that it has seen.
	for _, c := range []struct{ name, settings string }{
		{"default", "trainer.seed=18446744073709551615"},
		{"unusual", "rollout.temperature=0.7 rollout.top_p=0.9 rollout.rollout_timeout=600 trainer.updates_per_batch=2 " +
			"model.qlora_alpha=5 model.lora_targets=q_proj,up_proj,lm_head rollout.max_turns=2 rollout.termination_policy=max_turns " +
			"rollout.max_context_window=40 engine.reuse_forward=false trainer.max_steps=2"},
		{"sft", "dataset_type=sft data.train_file=chats.jsonl"},
		{"large", "data.batch_size=1 data.group_size=1030 rollout.max_tokens=1 trainer.max_steps=1"},
	} {
		w.succeed(append([]string{"run", "-o", "local-" + c.name}, strings.Fields(c.settings)...)...)
		w.succeed(append([]string{"run", "-o", c.name, service.setting}, strings.Fields(c.settings)...)...)
		w.assertSameRun("local-"+c.name, c.name)
	}
	steps := decodeLines[step](t, w.read("default/metrics.jsonl"))
	assertLearnsExactly(t, steps, 3)
	for _, s := range steps {
		if s.Reused != 1 {
			t.Errorf("the service did not reuse the sampler's forward pass: %+v", s)
		}
	}
	w.succeed("run", "-o", "unreliable", "trainer.seed=18446744073709551615", service.unreliable(t))
	w.assertSameRun("local-default", "unreliable")
}

func TestARemoteRunsAdapterServesInOtherJobs(t *testing.T) {
	w := newWorkspace(t)
	service := w.startService(t.TempDir())
	w.succeed("run", "-o", "first", "trainer.max_steps=1", service.setting)
	for _, line := range []string{"eval --json --adapter first", "test --json --all --adapter first"} {
		if w.succeed(strings.Fields(line)...).stdout != w.succeed(append(strings.Fields(line), service.setting)...).stdout {
			t.Errorf("%s has other results on the service", line)
		}
	}
	for name, setting := range map[string]string{"second": "model.adapter=first/adapter", "student": "dataset_type=distill teacher.path=first"} {
		settings := append(strings.Fields(setting), "trainer.max_steps=1")
		w.succeed(append([]string{"run", "-o", "local-" + name}, settings...)...)
		w.succeed(append([]string{"run", "-o", name, service.setting}, settings...)...)
		w.assertSameRun("local-"+name, name)
	}
	w.succeed("check", service.setting, "model.adapter=second/inputs/model")
	w.write("first"+adapterFile, w.read("second"+adapterFile))
	assertContains(t, w.fail("check", service.setting, "model.adapter=first/adapter"), "model.adapter is", "only on this machine")
}

func TestARemoteRunOutlivesItsService(t *testing.T) {
	w, state := newWorkspace(t), t.TempDir()
	service := w.startService(state)
	var updates, deleted atomic.Int32
	doomed := service.behind(t, func(w http.ResponseWriter, r *http.Request, _ []byte, next http.Handler) {
		if r.Method == http.MethodDelete {
			deleted.Add(1)
		}
		if strings.HasSuffix(r.URL.Path, "/optim_step") && updates.Add(1) == 4 {
			service.kill()
		}
		next.ServeHTTP(w, r)
	})
	run := func(more ...string) []string {
		return append([]string{"run", "--resume", "trainer.max_steps=5", "trainer.save_step=1", "trainer.keep_checkpoints=2"}, more...)
	}
	assertContains(t, w.fail(run(doomed, "engine.retry_for=0.1")...), "step 4", "does not answer", "--resume goes on from")
	if deleted.Load() != 2 {
		t.Errorf("%d saves were deleted with the first checkpoint", deleted.Load())
	}
	assertContains(t, w.failUnchanged(defaultRun, run()...), "engine.url")
	assertContains(t, w.failUnchanged(defaultRun, run(w.startService(t.TempDir()).setting)...), "the state that the service saved")
	assertContains(t, w.succeed(run(w.startService(state).setting)...).stderr, "resuming after step 3 of 5")
	w.succeed(run("-o", "local")...)
	w.assertSameRun("local", defaultRun)
}

func TestAnotherServiceGetsOnlyTheStandardProtocol(t *testing.T) {
	w := newWorkspace(t)
	other := w.startService(t.TempDir()).disguised(t)
	assertContains(t, w.fail("run", other, "rollout.temperature=0.7", "model.lora_targets=q_proj"),
		"model.qlora_alpha is 8", "model.lora_targets cannot", "rollout.temperature is 0.7", "engine.device is cpu")
	w.assertAbsent(defaultRun)

	w.succeed("run", other, "model.qlora_alpha=32", "engine.device=auto", "rollout.rollout_timeout=600")
	assertLearnsExactly(t, w.steps(), 3)
	if steps := w.steps(); *steps[0].KL != 0 || !(*steps[2].KL > 0) {
		t.Errorf("the divergence from the base is %v at first, and %v at last", *steps[0].KL, *steps[2].KL)
	}
	w.assertScoreRepeats(1)
	assertContains(t, w.read(defaultRun+"/adapter/adapter_config.json"), `"lora_alpha": 32`)
}

func TestARemoteJobNeedsAKeyButNoWeights(t *testing.T) {
	w := newWorkspace(t)
	w.env = append(w.env, "LOCKSTEP_API_KEYS=tml-Zq7x-for-the-service")
	service := w.startService(t.TempDir())
	w.env = w.env[:len(w.env)-1]
	assertContains(t, w.fail("check", service.setting), "lockstep login "+service.url)
	w.exit(0, "tml-Zq7x-for-the-service\n", "login", service.url)
	assertContains(t, w.fail("check", service.behind(t, func(w http.ResponseWriter, r *http.Request, _ []byte, next http.Handler) {
		next.ServeHTTP(w, r)
	})), "wants a key")

	check(t, os.CopyFS(w.path("light"), os.DirFS(w.Model)))
	check(t, os.Remove(w.path("light/model.safetensors")))
	out := w.succeed("run", service.setting, "model.path=light", "engine.model="+w.Model, "trainer.max_steps=1")
	assertNoSecret(t, "the run", out.stderr+fmt.Sprint(w.contents(defaultRun)))

	assertContains(t, w.fail("check", service.setting, "model.path=light", "model.qlora_rank=17"), "engine.model", "model.qlora_rank is 17")
	assertContains(t, w.fail("check", service.setting, "model.path=[light, "+w.Model+"]", "engine.model="+w.Model), "engine.model is one name")
	assertContains(t, w.fail("check", service.setting, "model.adapter="+w.Adapter), "model.adapter is", "only on this machine")
	teacher := fixture.LoadWithTokenizer(t, "qwen3").Model
	assertContains(t, w.fail("check", service.setting, "dataset_type=distill", "teacher.path="+teacher), "teacher.path is")
	assertNoSecret(t, "the error", w.fail("check", "engine.url=http://Zq7x@127.0.0.1:1"))
}

func TestAnInterruptedRemoteRunSavesItsLastWholeStep(t *testing.T) {
	w := newWorkspace(t)
	service := w.startService(t.TempDir())
	var stepped, interrupted, reported atomic.Bool
	process := make(chan *os.Process, 1)
	cmd := w.command("run", service.behind(t, func(w http.ResponseWriter, r *http.Request, body []byte, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/finish") {
			reported.Store(strings.Contains(string(body), "interrupted"))
		}
		if strings.HasSuffix(r.URL.Path, "/optim_step") {
			stepped.Store(true)
		}
		if strings.HasSuffix(r.URL.Path, "/save_weights_for_sampler") && stepped.Load() && !interrupted.Swap(true) {
			_ = (<-process).Signal(os.Interrupt) // while a numbered call is on its way
		}
		next.ServeHTTP(w, r)
	}), "trainer.max_steps=1000")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	check(t, cmd.Start())
	process <- cmd.Process
	_ = cmd.Wait()
	if !reported.Load() {
		t.Error("the service was not told of the interruption")
	}
	done := len(w.steps())
	assertContains(t, stderr.String(), fmt.Sprint("saved the adapter of step ", done), "interrupted after step")
	steps := fmt.Sprint("trainer.max_steps=", done+1)
	w.succeed("run", "--resume", service.setting, steps)
	w.succeed("run", "-o", "local", steps)
	w.assertSameRun("local", defaultRun)
}

func TestARunBehindAPrefixSurvivesAFailedDownload(t *testing.T) {
	w := newWorkspace(t)
	var downloads atomic.Int32
	proxy := w.startService(t.TempDir()).behind(t, func(w http.ResponseWriter, r *http.Request, _ []byte, next http.Handler) {
		if strings.Contains(r.URL.Path, "/archives/") && downloads.Add(1) == 1 {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		http.StripPrefix("/gpu", next).ServeHTTP(w, r)
	})
	assertContains(t, w.fail("run", proxy+"/gpu", "trainer.save_step=1"), "403", "saved the adapter of step 1", "--resume goes on from")
}

func TestAnotherServiceNeedsRoomToScoreAndIsHeldToTheSettings(t *testing.T) {
	w := newWorkspace(t)
	service := w.startService(t.TempDir(), "--device", "cpu", "--memory", "1GiB", "--max-rank", "16", "--context", "64")
	other := service.behind(t, func(w http.ResponseWriter, r *http.Request, body []byte, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/client/config") {
			_, _ = io.WriteString(w, "{}")
			return
		}
		body = bytes.ReplaceAll(body, []byte(`"train_unembed":false`), []byte(`"train_unembed":true `))
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
	run := []string{"run", other, "model.qlora_alpha=32", "engine.device=auto", "rollout.max_tokens=64", "trainer.max_steps=1"}
	assertContains(t, w.fail(append(run, "rollout.max_context_window=64")...), "rollout.max_context_window gives", "context is 63")
	assertContains(t, w.succeed(append(run, "rollout.max_context_window=63")...).stderr, "has not followed", "lm_head")
}

func TestMergingARemoteRunFetchesTheWeights(t *testing.T) {
	w, cache := newWorkspace(t), t.TempDir()
	w.env = append(w.env, "HF_HUB_CACHE="+cache)
	cacheAs := func(commit string) string {
		repository := filepath.Join(cache, "models--owner--tiny")
		snapshot := filepath.Join(repository, "snapshots", commit)
		check(t, os.CopyFS(snapshot, os.DirFS(w.Model)))
		check(t, os.MkdirAll(filepath.Join(repository, "refs"), 0o777))
		w.write(filepath.Join(repository, "refs", "main"), commit)
		return snapshot
	}
	check(t, os.Remove(filepath.Join(cacheAs(strings.Repeat("a", 40)), "model.safetensors")))
	w.succeed("run", "-o", "first", w.startService(t.TempDir()).setting, "model.path=owner/tiny", "engine.model="+w.Model, "trainer.max_steps=1")
	cacheAs(strings.Repeat("b", 40))
	w.succeed("export", "first", "--merge", "--output", "merged")
	w.read("merged/model.safetensors")
}
