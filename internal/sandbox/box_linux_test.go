package sandbox

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	testMemory = 128 << 20
	testPort   = 8931
)

func testOptions(t *testing.T, backend string) Options {
	t.Helper()
	python, err := exec.LookPath("python3")
	must(t, err)
	return Options{Backend: backend, Memory: testMemory, Project: t.TempDir(), Python: python}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
}

func choose(t *testing.T, o Options, image string) *Provider {
	t.Helper()
	p, err := Choose(t.Context(), o, image)
	must(t, err)
	return p
}

func open(t *testing.T, p *Provider, env map[string]string) *Box {
	t.Helper()
	box, err := p.Open(t.Context(), env)
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return box
}

func run(t *testing.T, box *Box, argv ...string) string {
	t.Helper()
	output, err := capture(box.Command(argv...))
	must(t, err)
	return output
}

func shell(t *testing.T, box *Box, script string) string {
	t.Helper()
	return run(t, box, "sh", "-c", script)
}

// begin starts a command and returns when it has printed a line.
func begin(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var complaint transcript
	cmd.Stderr = &complaint
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(err, cmd.Wait(), &complaint)
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain until", what)
		}
	}
}

// A sleeper is an argument of sleep by which its processes can be found from outside a box.
type sleeper string

func newSleeper() sleeper { return sleeper(fmt.Sprintf("600.%09d", rand.IntN(1e9))) }

// script leaves one process in a session of its own, and waits for another.
func (s sleeper) script() string {
	return fmt.Sprintf("(setsid sleep %s >/dev/null 2>&1 &); echo started; sleep %[1]s", s)
}

func (s sleeper) await(t *testing.T, want int) {
	t.Helper()
	eventually(t, fmt.Sprint(want, " processes sleep"), func() bool {
		paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		count := 0
		for _, path := range paths {
			if line, _ := os.ReadFile(path); string(line) == "sleep\x00"+string(s)+"\x00" {
				count++
			}
		}
		return count == want
	})
}

// testBoxes checks what holds for every back end.
func testBoxes(t *testing.T, o Options, image string) {
	p := choose(t, o, image)
	for name, test := range map[string]func(*testing.T, *Provider){
		"files": testFiles, "streams": testStreams, "variables": testVariables, "cancel": testCancel, "close": testClose,
	} {
		t.Run(name, func(t *testing.T) { test(t, p) })
	}
	t.Run("kill -9", func(t *testing.T) { testOwnerKilled(t, o.Backend, image) })
}

func testFiles(t *testing.T, p *Provider) {
	first, second := open(t, p, nil), open(t, p, nil)
	const files = `note "${TMPDIR:-/tmp}/scratch"`
	waiting := first.Command("sh", "-c", "echo started; until [ -e done ]; do sleep 0.05; done")
	begin(t, waiting)
	shell(t, first, "echo kept | tee "+files+"; touch done")
	must(t, waiting.Wait())
	if got := shell(t, first, "cat "+files); got != "kept\nkept" {
		t.Errorf("a later command read %q", got)
	}
	if got := shell(t, second, "cat "+files+"; true"); got != "" {
		t.Errorf("another box read %q", got)
	}
}

func testStreams(t *testing.T, p *Provider) {
	box := open(t, p, nil)
	const program = `import sys; print(input(), sys.argv[1:]); print("oh", file=sys.stderr); sys.exit(7)`
	cmd := box.Command(box.Python(), "-c", program, "--help", "$HOME; *")
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("héllo\n"), &stdout, &stderr
	wantError(t, cmd.Run(), "exit status 7")
	if stdout.String() != "héllo ['--help', '$HOME; *']\n" || !strings.HasSuffix(stderr.String(), "oh\n") {
		t.Errorf("printed %q and %q", &stdout, &stderr)
	}
}

func testVariables(t *testing.T, p *Provider) {
	t.Setenv("OUR_API_KEY", "of the trainer")
	env := map[string]string{"QUOTED": `it's "$(true)" # \ =x`, "TWO_LINES": "one\r\n'two'", "EMPTY": ""}
	box := open(t, p, env)
	for name, want := range env {
		if got := run(t, box, "printenv", name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if all := run(t, box, "env"); strings.Contains(all, "OUR_API_KEY") {
		t.Error("the box has a variable of this process")
	}
	if line := box.Command("true").String(); strings.Contains(line, "$(true)") {
		t.Errorf("a value is on the command line %s", line)
	}
}

func testCancel(t *testing.T, p *Provider) {
	box, cancelled, spared := open(t, p, nil), newSleeper(), newSleeper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cmd, other := box.CommandContext(ctx, "sh", "-c", cancelled.script()), box.Command("sh", "-c", spared.script())
	begin(t, cmd)
	begin(t, other)
	cancelled.await(t, 2)
	cancel()
	if cmd.Wait() == nil {
		t.Error("a cancelled command succeeded")
	}
	cancelled.await(t, 0)
	spared.await(t, 2)
	must(t, other.Cancel())
	_ = other.Wait()
	spared.await(t, 0)
	run(t, box, "true")
}

func testClose(t *testing.T, p *Provider) {
	box, s := open(t, p, nil), newSleeper()
	cmd := box.Command("sh", "-c", s.script())
	begin(t, cmd)
	s.await(t, 2)
	must(t, box.Close())
	if cmd.Wait() == nil {
		t.Error("a command in a closed box succeeded")
	}
	s.await(t, 0)
	_, dialError := box.Dial(testPort)
	if err := box.Command("true").Run(); !errors.Is(err, ErrClosed) || !errors.Is(dialError, ErrClosed) {
		t.Errorf("after Close got %v and %v", err, dialError)
	}
}

// TestMain makes this program the owner of a box when testOwnerKilled asks for that.
func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "own-a-box" {
		fmt.Fprintln(os.Stderr, ownBox(os.Args[2], os.Args[3], os.Args[4]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func ownBox(backend, image, script string) error {
	p, err := Choose(context.Background(), Options{Backend: backend}, image)
	if err != nil {
		return err
	}
	box, err := p.Open(context.Background(), nil)
	if err != nil {
		return err
	}
	cmd := box.Command("sh", "-c", script)
	cmd.Stdout = os.Stdout
	return cmd.Run()
}

func testOwnerKilled(t *testing.T, backend, image string) {
	s, temporary := newSleeper(), t.TempDir()
	owner := exec.Command(os.Args[0], "own-a-box", backend, image, s.script())
	owner.Env = append(os.Environ(), "TMPDIR="+temporary)
	begin(t, owner)
	s.await(t, 2)
	must(t, owner.Process.Kill())
	_ = owner.Wait()
	s.await(t, 0)
	eventually(t, "the box's folder is gone", func() bool {
		left, _ := filepath.Glob(temporary + "/lockstep-*")
		return len(left) == 0
	})
}

// greeter serves one line to each connection on the address and port in its arguments.
const greeter = `
import socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])))
print("listening")
while True:
    with server.accept()[0] as connection:
        connection.sendall(b"hello")
`

func greeting(connection net.Conn, err error) string {
	if err != nil {
		return err.Error()
	}
	defer connection.Close()
	text, _ := io.ReadAll(connection)
	return string(text)
}

func TestUnconfinedBoxes(t *testing.T) {
	o := testOptions(t, None)
	testBoxes(t, o, "")

	box := open(t, choose(t, o, "ignored/image"), nil)
	folder := shell(t, box, "mkdir locked && touch locked/file && chmod 0 locked && pwd")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	connection, err := box.Dial(listener.Addr().(*net.TCPAddr).Port)
	must(t, err)
	connection.Close()
	must(t, box.Close())
	if _, err := os.Stat(filepath.Dir(folder)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("%s is left: %v", folder, err)
	}
}
