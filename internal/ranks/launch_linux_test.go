package ranks

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func init() {
	roles["report"] = func(ctx context.Context, m *Member) error {
		fmt.Println(m.Sum(ctx, 0, 0))
		return checkNothingIsInherited()
	}
	roles["wait"] = func(ctx context.Context, _ *Member) error {
		fmt.Println("waiting")
		<-ctx.Done()
		return nil
	}
	roles["deaf"] = func(context.Context, *Member) error {
		fmt.Println("waiting")
		time.Sleep(time.Hour)
		return nil
	}
	roles["one exits"] = onRankOne(func() { os.Exit(5) }, time.Hour)
	roles["one is killed"] = onRankOne(func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) }, time.Hour)
	roles["one lingers"] = onRankOne(func() { time.Sleep(time.Hour) }, 0)
}

func onRankOne(act func(), othersWork time.Duration) func(context.Context, *Member) error {
	return func(_ context.Context, m *Member) error {
		if m.Rank() == 1 {
			act()
		}
		time.Sleep(othersWork)
		return nil
	}
}

func TestChildrenGetTheirCardsAndPassNothingOn(t *testing.T) {
	wantOutcome(t, command(t, os.Args[0], asParent, "report", "1m"), 0,
		"by id as 0 of 3 on card 3", "by id as 1 of 3 on card 0", "by id as 2 of 3 on card 2")
}

func TestOneChildEndsTheOthers(t *testing.T) {
	wantOutcome(t, command(t, os.Args[0], asParent, "one exits", "1h"), 5)
	wantOutcome(t, command(t, os.Args[0], asParent, "one is killed", "1h"), 137, "rank 1, on card 0, died: signal: killed")
	wantOutcome(t, command(t, os.Args[0], asParent, "one lingers", "50ms"), 1, "a rank is stuck", "within 50ms")
}

// signalParent signals the parent of three waiting children, and returns what they print until all have ended.
func signalParent(t *testing.T, role string, signal syscall.Signal) (string, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer ours.Close()
	cmd := command(t, os.Args[0], asParent, role, "1h")
	cmd.Stdout = theirs
	if err := errors.Join(cmd.Start(), theirs.Close(), ours.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(ours)
	for range 3 {
		if line, err := output.ReadString('\n'); line != "waiting\n" {
			t.Fatalf("got %q, %v", line, err)
		}
	}
	if err := cmd.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
	rest, err := io.ReadAll(output)
	if err != nil {
		t.Fatalf("a child is still running: %v", err)
	}
	return string(rest), cmd.Wait()
}

func TestAStopReachesEveryChild(t *testing.T) {
	if output, err := signalParent(t, "wait", syscall.SIGTERM); err != nil || strings.Count(output, "ended well") != 3 {
		t.Errorf("got %v after:\n%s", err, output)
	}
}

func TestChildrenDieWithTheirParent(t *testing.T) {
	_, err := signalParent(t, "deaf", syscall.SIGKILL)
	wantError(t, err, "killed")
}
