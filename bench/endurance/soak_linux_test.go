package endurance

import (
	"flag"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var soakSteps = flag.Int("steps", 2000, "the length of the long run")

// A gauge is something that must not grow.
type gauge struct {
	unit  string
	slack float64 // what the garbage collectors' timing may add
	read  func(*project) float64
}

func gauges() []gauge {
	return []gauge{
		{"resident-MB", 3, func(p *project) float64 { return p.sumOverProcesses(residentBytes) / megabyte }},
		{"open-files", 0, func(p *project) float64 { return p.sumOverProcesses(openFiles) }},
		{"disk-files", 0, (*project).filesOnDisk},
		{"processes", 0, func(p *project) float64 { return float64(len(p.processes())) }},
	}
}

// A sample has a value for each gauge.
type sample struct {
	step   int
	values []float64
}

// BenchmarkLongRun compares the second fifth of a run with its last fifth. The first is for warming up.
func BenchmarkLongRun(b *testing.B) {
	p := newProject(b, rl())
	p.steps = *soakSteps
	check(b, os.Mkdir(p.path("tmp"), 0o777))
	p.env = append(p.env, "TMPDIR="+p.path("tmp"), "LOCKSTEP_STATE_DIR="+p.path("state"))
	var samples []sample
	for b.Loop() {
		samples = p.soak()
	}
	fifth := *soakSteps / 5
	for i, g := range gauges() {
		early, late := p.median(samples, i, fifth, 2*fifth), p.median(samples, i, 4*fifth, *soakSteps)
		b.ReportMetric(early, "early-"+g.unit)
		b.ReportMetric(late, "late-"+g.unit)
		if late > early+g.slack {
			b.Errorf("%s grew from %.1f to %.1f", g.unit, early, late)
		}
	}
}

func (p *project) soak() (samples []sample) {
	check(p.t, os.RemoveAll(p.path(output)))
	// At a low rate the episodes stay alike, so late steps do the work of early ones.
	running := p.start(p.training("trainer.learning_rate=1e-5", "evals.0.step=20"))
	for ; !running.hasEnded(); time.Sleep(100 * time.Millisecond) {
		s := sample{step: p.stepsLogged()}
		for _, g := range gauges() {
			s.values = append(s.values, g.read(p))
		}
		samples = append(samples, s)
	}
	if !running.ProcessState.Success() || p.stepsLogged() != p.steps {
		p.fail("the run ended with %v after %d steps", running.ProcessState, p.stepsLogged())
	}
	p.assertNoSurvivors()
	return samples
}

func (p *project) median(samples []sample, gauge, from, to int) float64 {
	var values []float64
	for _, s := range samples {
		if from <= s.step && s.step < to {
			values = append(values, s.values[gauge])
		}
	}
	if len(values) < 5 {
		p.t.Fatalf("steps %d to %d have only %d samples: raise -steps", from, to, len(values))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func (p *project) filesOnDisk() float64 { return float64(len(p.entries("."))) }

func (p *project) sumOverProcesses(measure func(folder string) int) (sum float64) {
	for _, folder := range p.processes() {
		sum += float64(measure(folder))
	}
	return sum
}

// residentBytes, like openFiles, is 0 for a process that has just ended.
func residentBytes(folder string) int {
	statm, _ := os.ReadFile(folder + "/statm")
	fields := strings.Fields(string(statm))
	if len(fields) < 2 {
		return 0
	}
	pages, _ := strconv.Atoi(fields[1])
	return pages * os.Getpagesize()
}

func openFiles(folder string) int {
	entries, _ := os.ReadDir(folder + "/fd")
	return len(entries)
}
