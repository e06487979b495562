package sandbox

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"lockstep/internal/platform"
)

// ErrClosed is the error of a command or a connection in a box that was closed, or has died.
var ErrClosed = errors.New("the sandbox has ended")

// pipeGrace is how long Wait lets a stray process hold the output of a command that has ended.
const pipeGrace = 2 * time.Second

// An interior is the part of a box that differs between back ends.
type interior interface {
	command(ctx context.Context, argv []string) *exec.Cmd
	dial(ctx context.Context, port int) (net.Conn, error)
	// close returns once the keeper has ended and nothing of the box is left.
	close() error
}

// A Box is one sandbox. It is safe for concurrent use.
type Box struct {
	inside interior
	python string
	ended  context.Context
	close  func() error
}

func newBox(k *keeper, inside interior, python string) *Box {
	return &Box{inside: inside, python: python, ended: k.ended, close: sync.OnceValue(inside.close)}
}

// Python returns the name by which commands of this box find their interpreter.
func (b *Box) Python() string { return b.python }

// Command is CommandContext without a time limit.
func (b *Box) Command(argv ...string) *exec.Cmd {
	return b.CommandContext(context.Background(), argv...)
}

// CommandContext returns a command that runs argv in the box's working folder. The caller sets Stdin,
// Stdout and Stderr, which are all that pass, and leaves the other fields alone.
//
// The command and all that it started are killed when ctx ends, when its Cancel is called, and when
// the box is closed. Killing only its Process may leave them running until then.
func (b *Box) CommandContext(ctx context.Context, argv ...string) *exec.Cmd {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(b.ended, cancel)
	cmd := b.inside.command(ctx, argv)
	cmd.WaitDelay = pipeGrace
	switch {
	case b.ended.Err() != nil:
		cmd.Err = ErrClosed
	case len(argv) == 0:
		panic("sandbox: a command without a name")
	}
	return cmd
}

// Dial is DialContext without a time limit.
func (b *Box) Dial(port int) (net.Conn, error) {
	return b.DialContext(context.Background(), port)
}

// DialContext connects to a TCP port in the box, one of Options.Ports. A container's engine may accept
// the connection and then drop it while nothing listens yet, so callers retry their first request.
func (b *Box) DialContext(ctx context.Context, port int) (net.Conn, error) {
	if b.ended.Err() != nil {
		return nil, ErrClosed
	}
	return b.inside.dial(ctx, port)
}

// Close runs a container's /terminate.sh, kills all that runs in the box and removes its files. It may
// be called again.
func (b *Box) Close() error { return b.close() }

// detached returns a command in a session of its own. It has no terminal to type into, Ctrl-C does not
// reach it, and cancelling it kills its process group.
func detached(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	platform.Detach(cmd)
	cmd.WaitDelay = pipeGrace
	cmd.Cancel = func() error { return killGroup(cmd) }
	return cmd
}

func killGroup(cmd *exec.Cmd) error {
	if cmd.Process == nil {
		return os.ErrProcessDone
	}
	// Once the leader has been waited for, its number may be another process's.
	if err := cmd.Process.Signal(syscall.Signal(0)); err != nil {
		return err
	}
	return platform.KillGroup(cmd.Process)
}
