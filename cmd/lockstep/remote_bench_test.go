package main

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"gonum.org/v1/gonum/floats"
)

// A server learns the size of a client's steps from the first, and lays out its memory anew for the second.
const benchSteps, settlingSteps = 12, 2

// BenchmarkRemoteStep trains the same run here and through engine.url on loopback, in turns, and reports how much
// longer a remote step takes. LOCKSTEP_BENCH_MODEL names the folder of a real model, in place of the tiny one.
func BenchmarkRemoteStep(b *testing.B) {
	w := newWorkspace(b)
	if model := os.Getenv("LOCKSTEP_BENCH_MODEL"); model != "" {
		w.Model = model
	}
	settings := []string{"model.path=" + w.Model, "engine.device=auto", "model.qlora_rank=16", "trainer.learning_rate=1e-4",
		"data.batch_size=3", "data.group_size=8", "rollout.max_tokens=32", fmt.Sprint("trainer.max_steps=", benchSteps)}
	var local, remote cost
	for round := 0; b.Loop(); round++ {
		here, there := fmt.Sprint("local-", round), fmt.Sprint("remote-", round)
		local.addRun(w, here, settings)
		service := w.startService(b.TempDir(), "--max-rank", "16", "--context", "2048")
		remote.addRun(w, there, append(settings, service.setting))
		check(b, service.cmd.Process.Signal(syscall.SIGTERM))
		_ = service.cmd.Wait() // only its time matters
		remote.addProcess(service.cmd.ProcessState)
		w.assertSameRun(here, there)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(local.seconds/float64(local.steps), "local-s/step")
	b.ReportMetric(remote.seconds/float64(remote.steps), "remote-s/step")
	b.ReportMetric(100*(remote.seconds/local.seconds-1), "%longer")
	b.ReportMetric(100*(remote.settled()/local.settled()-1), "%longer-settled")
	b.ReportMetric(100*(remote.cpu.Seconds()/local.cpu.Seconds()-1), "%more-cpu")
}

// cost adds up runs.
type cost struct {
	steps   int
	seconds float64             // of the steps
	cpu     time.Duration       // of the whole processes, with loading and saving
	fastest [benchSteps]float64 // each step's time in its best run, since every run does the same work
}

func (c *cost) settled() float64 { return floats.Sum(c.fastest[settlingSteps:]) }

func (c *cost) addRun(w *workspace, folder string, settings []string) {
	cmd := w.command(append([]string{"run", "--output", folder}, settings...)...)
	if output, err := cmd.CombinedOutput(); err != nil {
		w.t.Fatalf("%v\n%s", err, output)
	}
	c.addProcess(cmd.ProcessState)
	for i, s := range decodeLines[step](w.t, w.read(folder+"/metrics.jsonl")) {
		c.steps++
		c.seconds += s.StepSeconds
		c.fastest[i] = min(cmp.Or(c.fastest[i], s.StepSeconds), s.StepSeconds)
	}
}

func (c *cost) addProcess(ended *os.ProcessState) { c.cpu += ended.UserTime() + ended.SystemTime() }
