//go:build linux

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	workFolder = "/workspace"
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	nobody     = "65534"
	// sharedFolder is where the keeper's layer has the box's tmpfs.
	sharedFolder = "/.box"
)

// bubblewrapKeeper is the box's first process. It writes the hosts file that commands see, and while
// it waits for cat it also reaps orphans.
const bubblewrapKeeper = `echo 127.0.0.1 localhost >/hosts; echo ` + readyLine + `; cat; :`

// launcher runs inside both layers. Only here are the box's variables set, so that one like LD_PRELOAD
// cannot act on the programs that confine it. If the machine runs out of memory, the box goes first.
const launcher = `echo 1000 >/proc/self/oom_score_adj; eval "unset EXPORTS; $EXPORTS"; exec "$@"`

type bubblewrapBox struct {
	backend *bubblewrap
	keeper  *keeper
	pid     int    // of the keeper's shell
	exports string // shell commands that set the variables
}

func (b *bubblewrap) open(ctx context.Context, env map[string]string) (*Box, error) {
	exports, err := exportCommands(cleanEnvironment(b.python, systemPath, workFolder, "/tmp", env))
	if err != nil {
		return nil, err
	}
	info, infoWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer info.Close()
	cmd := detached(context.Background(), b.bwrap, b.keeperArguments()...)
	cmd.Env, cmd.Dir, cmd.ExtraFiles = []string{"PATH=" + systemPath}, "/", []*os.File{infoWriter}
	k, err := startKeeper(cmd)
	infoWriter.Close()
	if err != nil {
		return nil, err
	}
	box := &bubblewrapBox{backend: b, keeper: k, exports: exports}
	var started struct {
		PID int `json:"child-pid"`
	}
	if err = k.await(ctx); err == nil {
		err = json.NewDecoder(info).Decode(&started)
	}
	if err != nil {
		return nil, errors.Join(err, box.close())
	}
	box.pid = started.PID
	go watchMemory(k.ended, fmt.Sprintf("/proc/%d/root", box.pid), b.options.Memory)
	return newBox(k, box, b.python), nil
}

func exportCommands(env map[string]string) (string, error) {
	var script strings.Builder
	for name, value := range env {
		if strings.ContainsAny(name, ".-") {
			return "", fmt.Errorf("only a container can have a variable named %s: use letters, digits and _", name)
		}
		fmt.Fprintf(&script, "export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	return script.String(), nil
}

func (b *bubblewrap) keeperArguments() []string {
	args := []string{"--unshare-pid", "--unshare-net", "--as-pid-1", "--cap-drop", "ALL", "--info-fd", "3", "--dir", "/tmp"}
	args = append(args, b.view.options()...)
	// With --dev, bwrap would move on to a second user namespace, from which the others cannot be joined.
	args = append(args, "--dir", "/dev")
	for _, device := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		args = append(args, "--dev-bind", "/dev/"+device, "/dev/"+device)
	}
	// The second layer may mount a /proc only if this one has one with no part covered, and it writes to
	// /proc/sys to forbid further namespaces. Commands see neither.
	args = append(args, "--proc", "/proc", "--bind", "/proc/sys", "/proc/sys",
		"--perms", "0700", "--dir", "/.host", "--bind", "/proc", "/.host/proc")
	if b.has("--size") {
		args = append(args, "--size", strconv.FormatInt(b.fileBytes(), 10))
	}
	args = append(args, "--tmpfs", sharedFolder)
	for _, folder := range []string{"/work", "/tmp", "/shm"} {
		args = append(args, "--perms", "0777", "--dir", sharedFolder+folder)
	}
	return append(args, "--", "/bin/sh", "-c", bubblewrapKeeper)
}

// fileBytes is the share of a box's memory that its files may take.
func (b *bubblewrap) fileBytes() int64 { return max(1, b.options.Memory/2) }

func (b *bubblewrap) commandArguments() []string {
	args := []string{
		"--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
		"--hostname", "localhost", "--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev",
		"--bind", sharedFolder + "/work", workFolder,
		"--bind", sharedFolder + "/tmp", "/tmp",
		"--bind", sharedFolder + "/shm", "/dev/shm",
		"--ro-bind", "/hosts", "/etc/hosts",
	}
	if b.has("--disable-userns") {
		args = append(args, "--disable-userns")
	}
	args = append(args, b.view.options()...)
	args = append(args, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", workFolder, "--")
	// The limit on data, unlike that on address space, spares runtimes that only reserve memory.
	args = append(args, b.prlimit, "--core=0", fmt.Sprint("--data=", b.options.Memory), fmt.Sprint("--fsize=", b.fileBytes()))
	if b.limitProcesses {
		args = append(args, fmt.Sprint("--nproc=", maxProcesses))
	}
	return append(args, "--", "/bin/sh", "-c", launcher, "sandbox")
}

func (b *bubblewrapBox) command(ctx context.Context, argv []string) *exec.Cmd {
	identity := []string{"--user", "--preserve-credentials"}
	if os.Geteuid() == 0 { // the kernel does not limit root's processes
		identity = []string{"--setuid", nobody, "--setgid", nobody}
	}
	join := []string{"--target", strconv.Itoa(b.pid), "--mount", "--net", "--pid", "--", b.backend.bwrap}
	cmd := detached(ctx, b.backend.nsenter, slices.Concat(identity, join, b.backend.commandArguments(), argv)...)
	cmd.Env, cmd.Dir = []string{"EXPORTS=" + b.exports}, "/"
	cmd.Cancel = func() error { return killEntered(cmd) }
	return cmd
}

// killEntered kills what nsenter started, and leaves nsenter to reap that and end. An orphan would go to the
// machine's init, and the box could not end until that had reaped it.
func killEntered(nsenter *exec.Cmd) error {
	if err := nsenter.Process.Signal(syscall.Signal(0)); err != nil {
		return err
	}
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", nsenter.Process.Pid))
	child, err := strconv.Atoi(strings.TrimSpace(string(children)))
	if err != nil || syscall.Kill(child, syscall.SIGKILL) != nil {
		return killGroup(nsenter)
	}
	return nil
}

// connector hands a connection out through its standard input, so no process stays to relay it.
const connector = `
import socket, sys
try:
    inside = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
except OSError as error:
    sys.exit(error.strerror)
socket.send_fds(socket.socket(fileno=0), [b"."], [inside.fileno()])
`

func (b *bubblewrapBox) dial(ctx context.Context, port int) (net.Conn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	cmd := b.command(ctx, []string{b.backend.python, "-I", "-S", "-c", connector, strconv.Itoa(port)})
	cmd.Stdin = theirs
	_, err = capture(cmd)
	theirs.Close()
	if err != nil {
		return nil, fmt.Errorf("port %d of the sandbox: %w", port, err)
	}
	return receiveConnection(ours)
}

func socketPair() (*net.UnixConn, *os.File, error) {
	syscall.ForkLock.RLock() // no child may inherit the pair before it is marked
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(pair[0])
	syscall.CloseOnExec(pair[1])
	ours, theirs := os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket")
	defer ours.Close()
	connection, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return connection.(*net.UnixConn), theirs, nil
}

func receiveConnection(from *net.UnixConn) (net.Conn, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	_, length, _, _, err := from.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	var descriptors []int
	if messages, err := syscall.ParseSocketControlMessage(control[:length]); err == nil && len(messages) > 0 {
		descriptors, _ = syscall.ParseUnixRights(&messages[0]) // none is an error below
	}
	if len(descriptors) == 0 {
		return nil, errors.New("the sandbox handed over no connection")
	}
	file := os.NewFile(uintptr(descriptors[0]), "socket")
	defer file.Close()
	return net.FileConn(file)
}

// close cannot fail: when the keeper ends, the kernel kills the rest and frees the files.
func (b *bubblewrapBox) close() error {
	b.keeper.stop(10 * time.Second)
	return nil
}
