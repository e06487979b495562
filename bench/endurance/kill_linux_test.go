package endurance

import (
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"syscall"
	"testing"

	"lockstep/kernels/cuda/emulator"
)

var (
	kills = flag.Int("kills", 16, "the least number of kills, which the dataset types and devices share equally")
	seed  = flag.Uint64("seed", 1, "chooses the moments")
)

func scenarios() []scenario { return []scenario{rl(), sft(), distill(), midtrain()} }

func TestKilledRunsResumeToTheSameBytes(t *testing.T) {
	devices := []string{"cpu", "cuda"}
	cases := len(devices) * len(scenarios())
	for _, device := range devices {
		for _, s := range scenarios() {
			t.Run(device+"/"+s.kind, func(t *testing.T) {
				t.Parallel()
				p := newProject(t, s)
				p.use(device)
				p.endure(s, syscall.SIGKILL, (*kills+cases-1)/cases)
			})
		}
	}
}

func TestRunsStoppedAtAnyMomentResumeToTheSameBytes(t *testing.T) {
	for _, s := range scenarios() {
		t.Run(s.kind, func(t *testing.T) {
			t.Parallel()
			newProject(t, s).endure(s, syscall.SIGTERM, max(1, *kills/16))
		})
	}
}

func (p *project) use(device string) {
	p.settings = append(p.settings, "engine.device="+device)
	if device == "cuda" {
		e, err := emulator.Build()
		check(p.t, err)
		p.env = append(p.env, e.Environment()...)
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
		for landed.total() < quota && p.interrupt(spans.draw(random), signal, landed) {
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
