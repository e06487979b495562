package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func bubblewrapProvider(t *testing.T) *Provider { return choose(t, testOptions(t, Auto), "") }

func TestBubblewrapBoxes(t *testing.T) { testBoxes(t, testOptions(t, Bubblewrap), "") }

// Root's boxes are made differently, so a run as root tests the other way too.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	folder, err := os.MkdirTemp("", "sandbox-test-")
	must(t, err)
	defer os.RemoveAll(folder)
	must(t, os.Chown(folder, 65534, 65534))
	program, err := os.ReadFile(os.Args[0])
	must(t, err)
	write(t, filepath.Join(folder, "test"), string(program))
	cmd := exec.Command(filepath.Join(folder, "test"), "-test.run", "^Test(Bubblewrap|Unconfined)")
	cmd.Dir, cmd.Env = folder, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + folder, "TMPDIR=" + folder}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestBubblewrapShowsOnlyThePythonOfAProject(t *testing.T) {
	for _, environment := range []string{".venv", "."} {
		o, home := testOptions(t, Auto), t.TempDir()
		environment = filepath.Join(o.Project, environment)
		must(t, exec.Command(o.Python, "-m", "venv", "--without-pip", environment).Run())
		packages, _ := filepath.Glob(environment + "/lib/*/site-packages")
		write(t, packages[0]+"/installed.py", "answer = 42")
		outside := []string{o.Project + "/.env", o.Project + "/train.jsonl", home + "/key"}
		for _, path := range outside {
			write(t, path, "private")
		}
		t.Setenv("HOME", home)
		o.Python = environment + "/bin/python"
		box := open(t, choose(t, o, ""), nil)
		if got := shell(t, box, `python -c 'import installed; print(installed.answer)'`); got != "42" {
			t.Errorf("the environment's package gave %q", got)
		}
		for _, path := range outside {
			_, err := capture(box.Command("cat", path))
			wantError(t, err, "No such file")
		}
		_, err := capture(box.Command("touch", packages[0]+"/planted.py"))
		wantError(t, err, "Read-only")
	}
}

func TestBubblewrapHidesAProjectInAVisibleFolder(t *testing.T) {
	system := t.TempDir()
	for _, file := range []string{"program", "app/.env", "app/.venv/lib/package"} {
		write(t, filepath.Join(system, file), "")
	}
	p := bubblewrapProvider(t)
	v := p.backend.(*bubblewrap).view
	v.show(system)
	v.hide(system + "/app")
	v.show(system + "/app/.venv/lib")
	got := shell(t, open(t, p, nil), "cd "+system+"; touch app/new; find . -type f | sort")
	if want := "./app/.venv/lib/package\n./program"; got != want {
		t.Errorf("the box sees %q, want %q", got, want)
	}
}

func TestBubblewrapWritesOnlyToItsOwnFolders(t *testing.T) {
	box := open(t, bubblewrapProvider(t), nil)
	got := shell(t, box, `for folder in / /* /.[a-z]* /dev/shm; do [ -w "$folder" ] && echo "$folder"; done; id -u`)
	if lines := strings.Fields(got); fmt.Sprint(lines[:len(lines)-1]) != "[/tmp /workspace /dev/shm]" || lines[3] == "0" {
		t.Errorf("writable folders and the user are %q", lines)
	}
}

func TestBubblewrapPythonLoadsNothingFromTheWorkingFolder(t *testing.T) {
	box := open(t, bubblewrapProvider(t), nil)
	if got := run(t, box, box.Python(), "-c", "import sys; print(sys.flags.no_user_site)"); got != "1" {
		t.Errorf("no_user_site is %s", got)
	}
}

func TestBubblewrapHasALoopbackOfItsOwn(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	p := bubblewrapProvider(t)
	box, other := open(t, p, nil), open(t, p, nil)
	connect := fmt.Sprintf(`import socket; socket.create_connection(("127.0.0.1", %d))`, port)
	_, err = capture(box.Command(box.Python(), "-c", connect))
	wantError(t, err, "ConnectionRefusedError")

	server := box.Command(box.Python(), "-c", greeter, "127.0.0.1", strconv.Itoa(port))
	begin(t, server)
	run(t, box, box.Python(), "-c", strings.ReplaceAll(connect, "127.0.0.1", "localhost"))
	if got := greeting(box.Dial(port)); got != "hello" {
		t.Errorf("the server in the box said %q", got)
	}
	_, err = other.Dial(port)
	wantError(t, err, "refused")
	must(t, box.Close())
	_ = server.Wait()
}

func TestBubblewrapLimitsMemory(t *testing.T) {
	box := open(t, bubblewrapProvider(t), nil)
	run(t, box, box.Python(), "-c", "bytearray(64 << 20)")
	_, err := capture(box.Command(box.Python(), "-c", "bytearray(160 << 20)"))
	wantError(t, err, "MemoryError")

	// Each is within the limit, and together they are not.
	const hold = `import sys, time; held = b"x" * (int(sys.argv[1]) << 20); print("holding"); time.sleep(120)`
	smaller, larger := box.Command(box.Python(), "-c", hold, "50"), box.Command(box.Python(), "-c", hold, "80")
	begin(t, smaller)
	wantError(t, larger.Run(), "exit status 137")
	must(t, smaller.Cancel())
	wantError(t, smaller.Wait(), "signal: killed")
}

func TestBubblewrapLimitsFiles(t *testing.T) {
	p := bubblewrapProvider(t)
	box := open(t, p, nil)
	_, err := capture(box.Command("sh", "-c", "head -c 80M /dev/zero >large"))
	if err == nil {
		t.Error("a file took more than half of the memory")
	}
	shell(t, box, "rm large; head -c 40M /dev/zero >first")
	if p.backend.(*bubblewrap).has("--size") {
		_, err = capture(box.Command("sh", "-c", "head -c 40M /dev/zero >/tmp/second"))
		wantError(t, err, "No space left")
	}
}

func TestBubblewrapLimitsProcesses(t *testing.T) {
	if !countsProcessesByNamespace() {
		t.Skip("this kernel is older than 5.14")
	}
	const threads = `
import threading, time
threading.stack_size(1 << 16)
try:
    while threading.active_count() < 600:
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
except RuntimeError:
    print(threading.active_count())
`
	o := testOptions(t, Auto)
	o.Memory = 0
	box := open(t, choose(t, o, ""), nil)
	if count, _ := strconv.Atoi(run(t, box, box.Python(), "-c", threads)); count < maxProcesses-5 || count > maxProcesses {
		t.Errorf("the limit was met at %d threads, want about %d", count, maxProcesses)
	}
}

func TestBubblewrapLeavesNothing(t *testing.T) {
	box := open(t, bubblewrapProvider(t), nil)
	shell(t, box, "touch file")
	file := fmt.Sprintf("/proc/%d/root%s/work/file", box.inside.(*bubblewrapBox).pid, sharedFolder)
	_, err := os.Stat(file)
	must(t, err)
	must(t, box.Close())
	if _, err := os.Stat(file); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the keeper and its files are left: %v", err)
	}
}

func TestRefusalsWithoutAnImageSayHowToFixThem(t *testing.T) {
	o, programs := testOptions(t, Auto), t.TempDir()
	refuses := func(parts ...string) {
		t.Helper()
		_, err := Check(t.Context(), o, "")
		wantError(t, err, parts...)
		_, err = Choose(t.Context(), o, "")
		wantError(t, err, parts...)
	}
	t.Setenv("PATH", programs)
	refuses("bwrap, which is not installed", "apt install bubblewrap", "sandbox.backend to none")
	for _, name := range []string{"bwrap", "nsenter", "prlimit"} {
		write(t, filepath.Join(programs, name), "#!/bin/sh\n")
	}
	refuses("too old")
	write(t, programs+"/bwrap", "#!/bin/sh\n[ $1 = --help ] && echo '--perms OCTAL' && exit\necho 'No permissions' >&2; exit 1")
	refuses("No permissions", "namespaces", "sandbox.backend to none")
	o.Backend = "chroot"
	refuses(`sandbox.backend is "chroot"`)

	write(t, programs+"/user/max_user_namespaces", "0\n")
	if advice := namespaceAdvice(programs); !strings.Contains(advice, "sysctl user.max_user_namespaces") {
		t.Errorf("the advice is %q", advice)
	}
}

// BenchmarkBubblewrap opens a box, runs a command in it and closes it.
func BenchmarkBubblewrap(b *testing.B) {
	p, err := Choose(b.Context(), Options{Project: b.TempDir()}, "")
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if err := p.backend.(*bubblewrap).try(b.Context(), "true"); err != nil {
			b.Fatal(err)
		}
	}
}
