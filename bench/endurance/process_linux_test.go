package endurance

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// transcript is where the program's output goes, in the project. It is a file because the end of a
// pipe would make us wait for whatever else held it.
const transcript = "transcript.txt"

// process is one start of the program.
type process struct {
	*exec.Cmd
	ended chan struct{}
}

func (p *project) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(p.t.Context(), program, args...)
	cmd.Dir = p.dir
	cmd.Env = append(os.Environ(), p.env...)
	log, err := os.OpenFile(p.path(transcript), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	check(p.t, err)
	p.t.Cleanup(func() { check(p.t, log.Close()) })
	cmd.Stdout, cmd.Stderr = log, log
	return cmd
}

func (p *project) training(flags ...string) *exec.Cmd {
	return p.command(slices.Concat([]string{"run", "--output", output, fmt.Sprint("trainer.max_steps=", p.steps)}, flags, p.settings)...)
}

func (p *project) start(cmd *exec.Cmd) process {
	p.t.Helper()
	check(p.t, cmd.Start())
	started := process{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState has the result
		close(started.ended)
	}()
	p.t.Cleanup(func() { <-started.ended })
	return started
}

func (p *project) succeed(cmd *exec.Cmd) *os.ProcessState {
	p.t.Helper()
	if err := cmd.Run(); err != nil {
		p.fail("%v: %v", cmd.Args, err)
	}
	return cmd.ProcessState
}

// fail ends the test, and shows the last of what the program said.
func (p *project) fail(format string, args ...any) {
	p.t.Helper()
	said := p.read(transcript)
	p.t.Fatalf(format+"\n%s", append(args, said[max(0, len(said)-6000):])...)
}

func (p *project) signal(running process, signal syscall.Signal) {
	p.t.Helper()
	if err := running.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		check(p.t, err)
	}
}

func (p *project) wait(running process) syscall.WaitStatus {
	p.t.Helper()
	select {
	case <-running.ended:
	case <-time.After(patience):
		p.fail("%v did not end", running.Args)
	}
	return running.ProcessState.Sys().(syscall.WaitStatus)
}

func (r process) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

// processes returns the /proc folders of the program and its workers. They are known by their working
// directory, which, unlike their parent, stays when the program dies.
func (p *project) processes() []string {
	folders, err := filepath.Glob("/proc/[0-9]*")
	check(p.t, err)
	return slices.DeleteFunc(folders, func(folder string) bool {
		dir, err := os.Readlink(folder + "/cwd")
		return err != nil || dir != p.dir
	})
}

func (p *project) assertNoSurvivors() {
	p.t.Helper()
	if !eventually(func() bool { return len(p.processes()) == 0 }) {
		p.fail("%v outlived the run", p.processes())
	}
}
