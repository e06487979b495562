package endurance

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// newHoldable returns an rl project that needs few workers, and has no checkpoints but those of stops.
func newHoldable(t *testing.T) *project {
	p := newProject(t, rl())
	check(t, os.Remove(p.path("tools.py")))
	p.settings = []string{"data.batch_size=1", "data.group_size=2", "rollout.max_tokens=6", "evals=null"}
	return p
}

// One run is ended in each way in turn, a step further on each time.
func TestEachWayToEndARunLetsItResumeToTheSameBytes(t *testing.T) {
	t.Parallel()
	p := newHoldable(t)
	p.succeed(p.training())
	want := p.takeResult().withoutCheckpoints()

	p.assertSavesOn(1, func(r process) { p.signal(r, syscall.SIGINT) })
	p.assertSavesOn(2, func(r process) { p.signal(r, syscall.SIGTERM) })
	p.assertSavesOn(3, func(process) { p.succeed(p.command("stop", output)) })
	p.assertExitsOnSecondInterrupt(4)
	running := p.startHeld(6, p.training("--resume"))
	p.signal(running, syscall.SIGKILL)
	p.wait(running)
	p.release()

	p.succeed(p.training("--resume"))
	p.assertSame(p.takeResult().withoutCheckpoints(), want)
}

// startHeld returns once so many steps are done, and the next one's rewards are waiting.
func (p *project) startHeld(steps int, cmd *exec.Cmd) process {
	p.write("hold", fmt.Sprint(steps))
	running := p.start(cmd)
	if !eventually(func() bool { return p.has("held") || running.hasEnded() }) || running.hasEnded() {
		p.fail("the run did not reach step %d", steps+1)
	}
	if len(p.processes()) < 2 {
		p.fail("the workers cannot be seen, so neither could survivors")
	}
	return running
}

// release lets rewards finish again, once those that were waiting have gone with their run.
func (p *project) release() {
	p.assertNoSurvivors()
	check(p.t, os.Remove(p.path("hold")))
	check(p.t, os.Remove(p.path("held")))
}

func (p *project) assertSavesOn(step int, stop func(process)) {
	running := p.startHeld(step, p.training("--resume"))
	stop(running)
	if status := p.wait(running); !p.saidInterrupted(status) || !p.hasCheckpoint(step) {
		p.fail("the run ended with %v, and left %v", running.ProcessState, p.entries(output))
	}
	p.release()
}

func (p *project) saidInterrupted(status syscall.WaitStatus) bool {
	said := p.read(transcript)
	return status.ExitStatus() == 1 && strings.Contains(said[strings.LastIndex(said, "lockstep: ")+1:], "interrupted")
}

// assertExitsOnSecondInterrupt first makes an orderly exit impossible, by filling the pipe that the run reports to.
func (p *project) assertExitsOnSecondInterrupt(step int) {
	reader, writer, err := os.Pipe()
	check(p.t, err)
	defer reader.Close()
	defer writer.Close()
	cmd := p.training("--resume")
	cmd.Stderr = writer
	running := p.startHeld(step, cmd)
	p.fill(fmt.Sprint("/proc/self/fd/", writer.Fd()))
	// Signals that come close together may count as one, so two may not be enough.
	if !eventually(func() bool { p.signal(running, syscall.SIGINT); return running.hasEnded() }) {
		p.fail("SIGINT does not end a run that is stopping")
	}
	if p.wait(running).ExitStatus() != 128+int(syscall.SIGINT) {
		p.fail("the second SIGINT gave %v", running.ProcessState)
	}
	p.release()
}

// fill opens a pipe anew, so that its writes do not block though the program's do.
func (p *project) fill(pipe string) {
	fd, err := syscall.Open(pipe, syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	check(p.t, err)
	for err == nil {
		_, err = syscall.Write(fd, []byte{0})
	}
	if !errors.Is(err, syscall.EAGAIN) {
		p.t.Fatal(err)
	}
	check(p.t, syscall.Close(fd))
}
