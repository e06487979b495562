package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"
)

// roles are what the test binary does as a rank, when its arguments are asRank, a role and a timeout.
var roles = map[string]func(context.Context, *Member) error{}

const (
	asRank   = "as-rank"
	asParent = "as-parent" // of three such ranks, on cards 3, 0 and 2
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && (os.Args[1] == asRank || os.Args[1] == asParent) {
		code, err := play(os.Args[1] == asParent, roles[os.Args[2]], os.Args[3])
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(code)
	}
	m.Run()
}

func play(parent bool, role func(context.Context, *Member) error, timeout string) (code int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	o := Options{GPUs: fakeGPUs{}}
	if o.Timeout, err = time.ParseDuration(timeout); err != nil {
		return 1, err
	}
	var m *Member
	switch {
	case IsChild():
		m, err = JoinSiblings(ctx, o, stop)
	case parent:
		return Launch(ctx, []int{3, 0, 2}, o)
	default:
		m, err = Join(ctx, o)
	}
	if err != nil {
		return 1, err
	}
	if err = role(ctx, m); err == nil {
		err = m.Close()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "rank %d: %v\n", m.Rank(), err)
		m.Abort(7)
	}
	fmt.Printf("rank %d of %d ended well\n", m.Rank(), m.Size())
	return 0, nil
}

// checkNothingIsInherited starts a child, as a rank starts its reward workers.
func checkNothingIsInherited() error {
	output, err := exec.Command("sh", "-c", "env; ls -l /proc/self/fd/").Output()
	for line := range strings.Lines(string(output)) {
		name, _, _ := strings.Cut(line, "=")
		leaked := strings.Contains(name, "PMI") || strings.Contains(name, "OMPI") || name == childVariable
		if link, target, found := strings.Cut(line, " -> "); found {
			fd := link[strings.LastIndex(link, " ")+1:]
			leaked = fd != "0" && fd != "1" && fd != "2" && !strings.HasPrefix(target, "/proc/")
		}
		if leaked {
			err = errors.Join(err, fmt.Errorf("a child inherited %s", line))
		}
	}
	return err
}

// command ends with the test, or after a minute, which only a fault takes.
func command(t *testing.T, argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	t.Cleanup(func() {
		if ctx.Err() == context.DeadlineExceeded {
			t.Errorf("%v did not end by itself", argv)
		}
	})
	return cmd
}

// anyFailure, as an exit code, stands for all but 0.
const anyFailure = -2

func wantOutcome(t *testing.T, cmd *exec.Cmd, code int, texts ...string) {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != code && (code != anyFailure || got <= 0) {
		t.Errorf("got exit code %d (%v), want %d:\n%s", got, err, code, output)
	}
	for _, text := range texts {
		if !strings.Contains(string(output), text) {
			t.Errorf("the output lacks %q:\n%s", text, output)
		}
	}
}
