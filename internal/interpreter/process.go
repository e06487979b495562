package interpreter

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"lockstep/internal/sandbox"
)

// exitGrace is how long a process that has let go of its pipes gets to exit by itself.
const exitGrace = 5 * time.Second

var (
	errClosed = errors.New("the interpreter has been closed")
	errMemory = errors.New("the code ran out of memory")
	errNoise  = errors.New("the code wrote to a descriptor that the interpreter needs for itself")
	errGone   = errors.New("the code closed a descriptor that the interpreter needs for itself")
)

// A process is the program in its box. Once its life has ended, nothing here blocks.
type process struct {
	cmd      *exec.Cmd
	requests *os.File
	lines    *bufio.Scanner
	output   *output

	life context.Context
	kill context.CancelCauseFunc
	gone chan struct{} // closed when it has ended, and its output has been read
}

func startProcess(box *sandbox.Box, mark string) (*process, error) {
	input, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	replies, answers, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer answers.Close()
	p := &process{requests: requests, lines: bufio.NewScanner(replies), output: newOutput(mark), gone: make(chan struct{})}
	p.lines.Buffer(nil, maxLineBytes)
	p.life, p.kill = context.WithCancelCause(context.Background())
	running, stop := context.WithCancel(context.Background())
	context.AfterFunc(p.life, func() {
		_, _ = requests.Close(), replies.Close()
		// A kill leaves an orphan, and the box cannot close until the system's init has reaped that, which may
		// take seconds. So a program that is about to exit by itself gets the time.
		if cause := context.Cause(p.life); errors.Is(cause, errClosed) || errors.Is(cause, errMemory) {
			p.exits()
		}
		stop()
	})
	p.cmd = box.CommandContext(running, box.Python(), "-c", cellsSource)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = input, answers, p.output
	if err := p.cmd.Start(); err != nil {
		p.kill(err)
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the result
		// Outside a process namespace, a copy that the code forked may keep the pipes open.
		_ = requests.SetWriteDeadline(time.Now())
		_ = replies.SetReadDeadline(time.Now().Add(exitGrace))
		close(p.gone)
	}()
	return p, nil
}

func (p *process) send(value any) error {
	line, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if _, err := p.requests.Write(append(line, '\n')); err != nil {
		return errGone
	}
	return nil
}

func (p *process) receive() (m message, err error) {
	switch {
	case p.lines.Scan():
		if json.Unmarshal(p.lines.Bytes(), &m) != nil {
			return m, errNoise
		}
		return m, nil
	case errors.Is(p.lines.Err(), bufio.ErrTooLong):
		return m, errNoise
	}
	return m, errGone
}

// printed returns the output up to the program's next mark.
func (p *process) printed() (string, error) {
	select {
	case text := <-p.output.cells:
		return text, nil
	case <-p.gone:
		return "", errGone
	}
}

// exits reports whether the process ends within exitGrace.
func (p *process) exits() bool {
	select {
	case <-p.gone:
		return true
	case <-time.After(exitGrace):
		return false
	}
}

// end returns the first reason why the process ended, once it has.
func (p *process) end(cause error) error {
	if errors.Is(cause, errGone) && p.exits() {
		cause = explain(p.cmd.ProcessState)
	}
	p.kill(cause)
	<-p.gone
	return context.Cause(p.life)
}

func explain(state *os.ProcessState) error {
	const bySignal, lastSignal = 128, 31 // bubblewrap and container engines add the signal to the first
	var signal syscall.Signal
	if status, _ := state.Sys().(syscall.WaitStatus); status.Signaled() {
		signal = status.Signal()
	} else if code := state.ExitCode(); code > bySignal && code <= bySignal+lastSignal {
		signal = syscall.Signal(code - bySignal)
	}
	switch signal {
	case 0:
		return fmt.Errorf("the code exited with status %d", state.ExitCode())
	case syscall.SIGKILL:
		return errors.New("the code was killed, as happens when it takes too much memory")
	}
	return fmt.Errorf("the code crashed the interpreter (%v)", signal)
}
