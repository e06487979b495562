package ranks

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

const exitSignal = 128 // plus the signal's number, as shells report it

// Launch runs this program again, with the same arguments, once for each card. The end of ctx asks
// the children to stop, and the first to fail ends the others. It returns that one's exit code, with
// an error only if the child could not speak for itself.
func Launch(ctx context.Context, cards []int, o Options) (code int, err error) {
	// All ranks are on this machine, so NCCL need not listen on the network.
	if os.Getenv("NCCL_SOCKET_IFNAME") == "" {
		if err := os.Setenv("NCCL_SOCKET_IFNAME", "lo"); err != nil {
			return 1, err
		}
	}
	id, err := o.GPUs.NewID()
	if err != nil {
		return 1, err
	}
	// Linux kills the children when the thread that started them ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	b := brood{running: map[*child]bool{}, ended: make(chan *child)}
	defer b.kill()
	for rank, card := range cards {
		if err := b.start(ctx, orders{ID: id, Rank: rank, Size: len(cards), GPU: card}); err != nil {
			return 1, fmt.Errorf("starting rank %d: %w", rank, err)
		}
	}
	return b.wait(o.Timeout)
}

type child struct {
	*exec.Cmd
	orders
}

type brood struct {
	running map[*child]bool
	ended   chan *child
}

func (b brood) start(ctx context.Context, o orders) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	c := &child{exec.Command(program, os.Args[1:]...), o}
	c.Env = append(os.Environ(), childVariable+"=1")
	c.Stdout, c.Stderr, c.ExtraFiles, c.SysProcAttr = os.Stdout, os.Stderr, []*os.File{theirs}, tiedToParent()
	if err = json.NewEncoder(ours).Encode(o); err == nil {
		err = c.Start()
	}
	if err != nil {
		_ = ours.Close()
		return err
	}
	b.running[c] = true
	context.AfterFunc(ctx, func() { _ = ours.Close() })
	go func() {
		_ = c.Wait() // ProcessState has the outcome
		_ = ours.Close()
		b.ended <- c
	}()
	return nil
}

// wait returns when all have ended well, or one has not.
func (b brood) wait(timeout time.Duration) (code int, err error) {
	var overdue <-chan time.Time
	for len(b.running) > 0 {
		select {
		case c := <-b.ended:
			delete(b.running, c)
			if !c.ProcessState.Success() {
				return c.failure()
			}
			overdue = time.After(timeout)
		case <-overdue:
			return 1, fmt.Errorf("a rank is stuck: it has not ended within %v (--rank-timeout) of the others", timeout)
		}
	}
	return 0, nil
}

func (b brood) kill() {
	for c := range b.running {
		_ = c.Process.Kill()
	}
	for range b.running {
		<-b.ended
	}
}

func (c *child) failure() (code int, err error) {
	if status, ok := c.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitSignal + int(status.Signal()), fmt.Errorf("rank %d, on card %d, died: %v", c.Rank, c.GPU, c.ProcessState)
	}
	return c.ProcessState.ExitCode(), nil
}
