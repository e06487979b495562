package worker

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"time"

	"lockstep/internal/platform"
	"lockstep/internal/secret"
)

const (
	// exitGrace is how long a worker has to flush its files and exit by itself.
	exitGrace = 2 * time.Second
	// writeTimeout is reached only if the supervisor, which reads all the time, has been stopped.
	writeTimeout = time.Minute
)

var errNoise = errors.New("something other than the worker wrote to the descriptor that carries its replies")

// A process is one Python worker under its supervisor. It is safe for concurrent use.
type process struct {
	cmd       *exec.Cmd
	file      string
	threaded  bool // calls run side by side
	seated    bool // it holds state between calls, so its seats decide when it ends
	requests  *os.File
	writing   sync.Mutex
	allowance *ration       // for what it prints
	gone      chan struct{} // closed once the supervisor, and so everything below it, has ended

	mu       sync.Mutex
	lastID   int
	flights  map[int]*flight // nil once the process is gone
	retired  bool            // it has a stuck call, and ends when the others have
	cause    error           // why it ends; fixed once it is gone
	position string          // the line of file that was running then, if one was
}

func startProcess(cmd *exec.Cmd, output io.Writer, blanker *secret.Blanker, l load) (*process, error) {
	input, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	replies, answers, err := os.Pipe()
	if err != nil {
		closeAll(input, requests)
		return nil, err
	}
	defer closeAll(input, answers)
	printed, allowance := &tail{}, &ration{w: output, file: l.File, left: maxPrintedAtOnce}
	// Secrets are blanked before the output is cut, or mixed with that of other workers.
	stderr := blanker.Writer(io.MultiWriter(allowance, printed))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, answers, stderr
	cmd.WaitDelay = exitGrace
	if err := cmd.Start(); err != nil {
		closeAll(requests, replies)
		return nil, err
	}
	p := &process{
		cmd: cmd, file: l.File, threaded: l.Tools, seated: l.Class != nil, requests: requests, allowance: allowance,
		gone: make(chan struct{}), flights: map[int]*flight{},
	}
	go p.watch(replies, allowance, stderr, printed)
	return p, nil
}

// watch delivers replies until the process is gone.
func (p *process) watch(replies *os.File, output io.Writer, stderr *secret.Writer, printed *tail) {
	exited := make(chan struct{})
	go func() {
		_ = p.cmd.Wait() // ProcessState has the result
		stderr.Flush()
		// A launcher's leftovers may keep the pipe open.
		_ = replies.SetReadDeadline(time.Now().Add(exitGrace))
		close(exited)
	}()
	last, greeted := p.read(replies, output)
	p.kill(nil)
	<-exited
	closeAll(replies)

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.cause != nil:
	case last.Kind == kindEnded && last.Status < 0:
		p.cause = fmt.Errorf("the Python process ended (signal: %v)", syscall.Signal(-last.Status))
	case last.Kind == kindEnded:
		p.cause = fmt.Errorf("the Python process ended (exit status %d)", last.Status)
	case greeted || printed.String() == "":
		p.cause = fmt.Errorf("the Python process ended (%v)", p.cmd.ProcessState)
	default:
		p.cause = fmt.Errorf("the Python process did not start (%v): %s", p.cmd.ProcessState, printed)
	}
	frame := regexp.MustCompile(`/` + regexp.QuoteMeta(p.file) + `", line (\d+)`)
	if found := frame.FindStringSubmatch(last.Stack); found != nil {
		p.position = p.file + ":" + found[1]
	}
	p.ground()
	close(p.gone)
}

// read returns the supervisor's last words, if it had any, and whether any reply came.
func (p *process) read(replies io.Reader, output io.Writer) (last reply, greeted bool) {
	lines := bufio.NewScanner(replies)
	lines.Buffer(nil, maxReplyBytes)
	for lines.Scan() {
		var answer reply
		switch {
		case len(lines.Bytes()) == 0:
		case json.Unmarshal(lines.Bytes(), &answer) != nil || answer.Version != protocolVersion:
			if greeted {
				p.kill(errNoise)
			} else { // a wrapper script or sitecustomize spoke before the worker could take the stream
				_, _ = fmt.Fprintf(output, "%s\n", lines.Bytes())
			}
		case answer.Kind == kindEnded:
			return answer, true
		default:
			greeted = true
			p.deliver(answer)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		p.kill(fmt.Errorf("a message from the Python process is over the limit of %d MiB: "+
			"shorten the tools' descriptions, and write to no descriptor that the code did not open", maxReplyBytes>>20))
		_, _ = io.Copy(io.Discard, replies) // or the supervisor would wait to say its last words
	}
	return reply{}, greeted
}

// write sends a line. If it cannot, the process ends, and its flights learn why.
func (p *process) write(message any) {
	p.writing.Lock()
	defer p.writing.Unlock()
	_ = p.requests.SetWriteDeadline(time.Now().Add(writeTimeout))
	if json.NewEncoder(p.requests).Encode(message) != nil {
		p.kill(nil)
	}
}

func (p *process) usable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flights != nil && !p.retired && p.cause == nil
}

// dismiss lets a worker without calls finish by itself first. It returns when the process is gone.
func (p *process) dismiss() {
	p.mu.Lock()
	busy := len(p.flights) > 0
	p.mu.Unlock()
	if busy {
		p.kill(errClosed)
	} else {
		defer time.AfterFunc(exitGrace, func() { p.kill(errClosed) }).Stop()
		p.write(request{Exit: true})
	}
	<-p.gone
}

// kill begins to end the worker and all that it started. Without a cause, its exit status will be that.
func (p *process) kill(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.killLocked(cause)
}

func (p *process) killLocked(cause error) {
	if p.requests.Close() != nil {
		return // not for the first time
	}
	p.cause = cause
	go func() {
		select {
		case <-p.gone:
		case <-time.After(5 * exitGrace): // an interpreter that never got as far as supervising
			if p.cmd.Cancel != nil { // a launcher's way to reach inside its sandbox
				_ = p.cmd.Cancel()
			}
			_ = platform.KillGroup(p.cmd.Process)
		}
	}()
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
