package endurance

import (
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"

	"lockstep/internal/cuda/emulator"
)

var (
	kills = flag.Int("kills", 0, "run the long version, with at least so many kills")
	seed  = flag.Uint64("seed", 1, "chooses the moments")
)

// A trial is a scenario on a device, and how often to interrupt it.
type trial struct {
	scenario
	device string
	steps  int
	quota  int
}

// killTrials gives the emulator short runs and a fifth of the kills, because it takes a second for a step.
func killTrials() []trial {
	if *kills == 0 {
		return []trial{{sft(), "cuda", 3, 1}, {smallRL(), "cpu", 4, 2}, {sft(), "cpu", 8, 6}, {distill(), "cpu", 8, 4}, {midtrain(), "cpu", 8, 4}}
	}
	few, many := (*kills+19)/20, (*kills+4)/5
	return []trial{
		{smallRL(), "cuda", 4, few}, {sft(), "cuda", 5, few}, {distill(), "cuda", 5, few}, {midtrain(), "cuda", 5, few},
		{rl(), "cpu", 8, many}, {sft(), "cpu", 8, many}, {distill(), "cpu", 8, many}, {midtrain(), "cpu", 8, many},
	}
}

func stopTrials() []trial {
	trials := []trial{{sft(), "cpu", 8, 2 + *kills/20}, {distill(), "cpu", 8, 2 + *kills/20}}
	if *kills > 0 {
		trials = append(trials, trial{rl(), "cpu", 8, *kills / 20}, trial{midtrain(), "cpu", 8, *kills / 20})
	}
	return trials
}

func TestKilledRunsResumeToTheSameBytes(t *testing.T) {
	runTrials(t, killTrials(), syscall.SIGKILL)
}

func TestRunsStoppedAtAnyMomentResumeToTheSameBytes(t *testing.T) {
	runTrials(t, stopTrials(), syscall.SIGTERM)
}

// A kill can fall between the last write and the removal of its folder.
func TestResumingAFinishedRunClearsWhatAKillLeft(t *testing.T) {
	t.Parallel()
	p := newProject(t, sft())
	p.succeed(p.training())
	check(t, os.Mkdir(p.path(output, ".partial-LEFT"), 0o777))
	p.succeed(p.training("--resume"))
	if p.has(output, ".partial-LEFT") {
		t.Error("the partial folder is still there")
	}
}

func runTrials(t *testing.T, trials []trial, signal syscall.Signal) {
	t.Parallel()
	for _, trial := range trials {
		t.Run(trial.device+"-"+trial.kind, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, trial.scenario)
			p.steps, p.settings = trial.steps, append(p.settings, "engine.device="+trial.device)
			if trial.device == "cuda" {
				e, err := emulator.Build()
				check(t, err)
				p.env = append(p.env, e.Environment()...)
			}
			p.endure(trial.scenario, signal, trial.quota)
		})
	}
}

// endure repeats a run until a signal has cut so many processes short, and checks the result of each repeat.
func (p *project) endure(s scenario, signal syscall.Signal, quota int) {
	spans := p.runUninterrupted()
	want := p.takeResult()
	p.assertExercised(s, want)
	random := rand.New(rand.NewPCG(*seed, uint64(crc32.ChecksumIEEE([]byte(p.t.Name())))))
	landed, runs := tally{}, 0
	for ; landed.total() < quota; runs++ {
		p.write(transcript, "")
		for unfinished := true; unfinished && landed.total() < quota; {
			unfinished = p.interrupt(spans.draw(random), signal, landed)
		}
		p.succeed(p.training("--resume")) // if the run had finished, this must change nothing
		p.assertNoSurvivors()
		if got := p.takeResult(); signal == syscall.SIGKILL {
			p.assertSame(got, want)
		} else {
			p.assertSame(got.withoutCheckpoints(), want.withoutCheckpoints())
		}
	}
	p.t.Logf("%v %d times in %d runs: %v", signal, landed.total(), runs, landed)
}

// interrupt resumes the run and signals it. It returns false if the run finished first.
func (p *project) interrupt(a aim, signal syscall.Signal, landed tally) bool {
	found := p.remains()
	status := p.resumeAndSignal(a, signal)
	if status.Exited() && status.ExitStatus() == 0 {
		return false
	}
	// Even SIGTERM ends a process that has only just started.
	if status.Signal() != signal && (signal == syscall.SIGKILL || !p.saidInterrupted(status)) {
		p.fail("the run failed by itself: status %d, signal %d", status.ExitStatus(), status.Signal())
	}
	where := p.landing(found)
	landed[where]++
	p.write(transcript, p.read(transcript)+fmt.Sprintf("--- %v in %s, aimed at %v\n", signal, where, a))
	return true
}
