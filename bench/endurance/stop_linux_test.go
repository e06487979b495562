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

// heldAfter is a step that has no checkpoint, unless a stop writes one.
const heldAfter = 3

func TestEachWayToEndARunLetsItResumeToTheSameBytes(t *testing.T) {
	t.Parallel()
	reference := newProject(t, rl())
	reference.succeed(reference.training())
	want := reference.takeResult().withoutCheckpoints()
	for name, end := range map[string]func(*project){
		"SIGINT":        func(p *project) { p.assertSavesOn(func(r process) { p.signal(r, syscall.SIGINT) }) },
		"SIGTERM":       func(p *project) { p.assertSavesOn(func(r process) { p.signal(r, syscall.SIGTERM) }) },
		"stop":          func(p *project) { p.assertSavesOn(func(process) { p.succeed(p.command("stop", output)) }) },
		"second SIGINT": (*project).assertExitsOnSecondInterrupt,
		"SIGKILL":       (*project).killWhileHeld,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, rl())
			end(p)
			p.assertNoSurvivors() // though the rewards would go on waiting
			check(t, os.Remove(p.path("hold")))
			p.succeed(p.training("--resume"))
			p.assertSame(p.takeResult().withoutCheckpoints(), want)
		})
	}
}

// startHeld returns once the run's rewards are waiting, in the step that follows heldAfter.
func (p *project) startHeld(cmd *exec.Cmd) process {
	p.write("hold", fmt.Sprint(heldAfter))
	running := p.start(cmd)
	if !eventually(func() bool { return p.has("held") || running.hasEnded() }) || running.hasEnded() {
		p.fail("the run did not reach step %d", heldAfter+1)
	}
	if len(p.processes()) < 2 {
		p.fail("the workers cannot be seen, so neither could survivors")
	}
	return running
}

func (p *project) assertSavesOn(stop func(process)) {
	running := p.startHeld(p.training())
	stop(running)
	if status := p.wait(running); !p.saidInterrupted(status) || !p.hasCheckpoint(heldAfter) {
		p.fail("the run ended with %v, and left %v", running.ProcessState, p.entries(output))
	}
}

func (p *project) saidInterrupted(status syscall.WaitStatus) bool {
	said := p.read(transcript)
	return status.ExitStatus() == 1 && strings.Contains(said[strings.LastIndex(said, "lockstep: ")+1:], "interrupted")
}

func (p *project) killWhileHeld() {
	running := p.startHeld(p.training())
	p.signal(running, syscall.SIGKILL)
	p.wait(running)
}

// assertExitsOnSecondInterrupt first makes an orderly exit impossible, by filling the pipe that the run reports to.
func (p *project) assertExitsOnSecondInterrupt() {
	reader, writer, err := os.Pipe()
	check(p.t, err)
	defer reader.Close()
	defer writer.Close()
	cmd := p.training()
	cmd.Stderr = writer
	running := p.startHeld(cmd)
	p.fill(fmt.Sprint("/proc/self/fd/", writer.Fd()))
	// Signals that come close together may count as one, so two may not be enough.
	if !eventually(func() bool { p.signal(running, syscall.SIGINT); return running.hasEnded() }) {
		p.fail("SIGINT does not end a run that is stopping")
	}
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
