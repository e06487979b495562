package worker

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"time"
)

// exitGrace is how long a worker has to flush its files and exit by itself.
const exitGrace = 2 * time.Second

// A process is one Python worker under its supervisor. One goroutine uses it at a time.
type process struct {
	cmd     *exec.Cmd
	exited  chan struct{} // closed once the supervisor, and so everything below it, is gone
	scanner *bufio.Scanner
	lastID  int

	requests, replies, lifeline, lastStack *os.File
}

func startProcess(python string, o Options) (*process, error) {
	var reads, writes [4]*os.File
	for i := range reads {
		var err error
		if reads[i], writes[i], err = os.Pipe(); err != nil {
			closeAll(append(reads[:], writes[:]...)...)
			return nil, err
		}
	}
	p := &process{
		cmd:       exec.Command(python, "-c", bootstrapSource),
		exited:    make(chan struct{}),
		scanner:   bufio.NewScanner(reads[1]),
		requests:  writes[0],
		replies:   reads[1],
		lifeline:  writes[2],
		lastStack: reads[3],
	}
	p.scanner.Buffer(nil, maxReplyBytes)
	p.cmd.ExtraFiles = []*os.File{reads[0], writes[1], reads[2], writes[3]}
	defer closeAll(p.cmd.ExtraFiles...)
	p.cmd.Dir = o.Dir
	p.cmd.Env = environment(o.Secrets)
	p.cmd.Stdout, p.cmd.Stderr = o.Output, o.Output
	p.cmd.WaitDelay = exitGrace
	// In its own session a worker does not get the terminal's Ctrl-C: the trainer decides when it ends.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := p.cmd.Start(); err != nil {
		closeAll(p.requests, p.replies, p.lifeline, p.lastStack)
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the result
		close(p.exited)
	}()
	return p, nil
}

// exchange sends a request and waits for its reply. After an error the process has been stopped, and
// the reply holds at most the position that its code had reached.
func (p *process) exchange(ctx context.Context, r request) (reply, error) {
	interrupt := context.AfterFunc(ctx, func() { closeAll(p.requests, p.replies) })
	answer, err := p.roundTrip(r)
	interrupted := !interrupt()
	if err == nil && !interrupted {
		return answer, nil
	}
	position := p.stop()
	switch {
	case interrupted:
		err = context.Cause(ctx)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.EPIPE):
		err = p.exitError()
	}
	return reply{Position: position}, err
}

func (p *process) roundTrip(r request) (reply, error) {
	encoder := json.NewEncoder(p.requests)
	if p.lastID == 0 {
		if err := encoder.Encode(modules()); err != nil {
			return reply{}, err
		}
	}
	p.lastID++
	r.ID = p.lastID
	if err := encoder.Encode(r); err != nil {
		return reply{}, err
	}
	if !p.scanner.Scan() {
		return reply{}, errors.Join(p.scanner.Err(), io.EOF)
	}
	var answer reply
	if json.Unmarshal(p.scanner.Bytes(), &answer) != nil || answer.Version != protocolVersion || answer.ID != r.ID {
		return reply{}, errors.New("something other than the worker wrote to descriptor 4, which carries its replies")
	}
	return answer, nil
}

func (p *process) exitError() error {
	const signalBase = 128 // the supervisor reports a signal as shells do
	if code := p.cmd.ProcessState.ExitCode(); code > signalBase && code <= signalBase+64 {
		return fmt.Errorf("the Python process ended (signal: %v)", syscall.Signal(code-signalBase))
	}
	return fmt.Errorf("the Python process ended (%v)", p.cmd.ProcessState)
}

func (p *process) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// close lets the worker finish by itself first.
func (p *process) close() {
	closeAll(p.requests)
	p.exitsWithin(exitGrace)
	p.stop()
}

var rewardsFrame = regexp.MustCompile(`/(rewards\.py)", line (\d+)`)

// stop ends the worker and all that it started. It returns the line of rewards.py that was running,
// if there was one.
func (p *process) stop() (position string) {
	defer closeAll(p.requests, p.replies, p.lastStack)
	closeAll(p.lifeline)
	if !p.exitsWithin(5 * exitGrace) { // an interpreter that never got as far as supervising
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		<-p.exited
	}
	_ = p.lastStack.SetReadDeadline(time.Now().Add(exitGrace))
	stack, _ := io.ReadAll(p.lastStack) // whatever arrived will do
	if frame := rewardsFrame.FindSubmatch(stack); frame != nil {
		return fmt.Sprintf("%s:%s", frame[1], frame[2])
	}
	return ""
}

func (p *process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// closeAll closes pipes, some of which may be nil or closed already.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
