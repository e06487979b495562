package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"
	"unicode"
)

// What a keeper prints once its box can be used, or never will.
const (
	readyLine  = "lockstep-sandbox-ready"
	failedLine = "lockstep-sandbox-failed"
)

// A keeper is the process that a box lasts as long as. It ends when its standard input does, which
// the kernel sees to however this process ends.
type keeper struct {
	cmd      *exec.Cmd
	lifeline io.Closer
	output   *transcript
	ended    context.Context
}

func startKeeper(cmd *exec.Cmd) (*keeper, error) {
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output := &transcript{verdict: make(chan bool, 1)}
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ended, end := context.WithCancel(context.Background())
	go func() {
		_ = cmd.Wait() // ProcessState has the result
		end()
	}()
	return &keeper{cmd: cmd, lifeline: lifeline, output: output, ended: ended}, nil
}

// await returns when the box is ready. After an error the caller still stops the keeper.
func (k *keeper) await(ctx context.Context) error {
	select {
	case ready := <-k.output.verdict:
		if ready {
			return nil
		}
		return errors.New(k.output.String())
	case <-k.ended.Done():
		return fmt.Errorf("%s (%v)", k.output, k.cmd.ProcessState)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// stop lets the keeper clean up, and reports whether it did so in time and without failing.
func (k *keeper) stop(limit time.Duration) bool {
	_ = k.lifeline.Close() // closed already if the keeper has ended
	select {
	case <-k.ended.Done():
	case <-time.After(limit):
		_ = killGroup(k.cmd) // fails only if it has just ended
		<-k.ended.Done()
	}
	return k.cmd.ProcessState.Success()
}

// A transcript keeps the end of a program's output for error messages, and looks out for a keeper's
// verdict.
type transcript struct {
	verdict chan bool
	secrets []string

	mutex sync.Mutex
	text  []byte
}

const transcriptBytes = 2000

func (t *transcript) Write(p []byte) (int, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.text = append(t.text, p...)
	if ready := bytes.Contains(t.text, []byte(readyLine)); ready || bytes.Contains(t.text, []byte(failedLine)) {
		select {
		case t.verdict <- ready:
		default:
		}
	}
	t.text = t.text[max(0, len(t.text)-transcriptBytes):]
	return len(p), nil
}

// hide keeps the longer values of env out of String, since a script may print its keys.
func (t *transcript) hide(env map[string]string) {
	const shortestSecret = 8
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, value := range env {
		if len(value) >= shortestSecret {
			t.secrets = append(t.secrets, value)
		}
	}
}

// String returns the output as one line that is safe to print.
func (t *transcript) String() string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	text := string(t.text)
	if len(text) == transcriptBytes { // the first word may be the end of a secret
		_, text, _ = strings.Cut(text, " ")
	}
	for _, secret := range t.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	text = strings.ReplaceAll(text, failedLine, "")
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return strings.Join(words, " ")
}

// capture runs a command and returns its standard output, or an error with what it complained of.
func capture(cmd *exec.Cmd) (string, error) {
	var complaint transcript
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil && complaint.String() != "" {
		return "", errors.New(complaint.String())
	}
	return strings.TrimSpace(string(output)), err
}
