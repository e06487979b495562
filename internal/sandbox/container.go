package sandbox

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

//go:embed container.sh
var containerKeeper string

const (
	startTimeout     = 10 * time.Minute
	terminateSeconds = 30
)

type container struct {
	backend   *containers
	keeper    *keeper // the engine's client, which passes the lifeline on to containerKeeper
	name      string
	addresses map[int]string // on this machine, of the ports inside
}

func (c *containers) open(ctx context.Context, env map[string]string) (*Box, error) {
	box := &container{backend: c, name: "lockstep-" + strings.ToLower(rand.Text()), addresses: map[int]string{}}
	if err := box.start(env); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout,
		fmt.Errorf(`/start.sh did not reach exec "$@" in %v`, startTimeout))
	defer cancel()
	err := box.keeper.await(ctx)
	if err == nil {
		err = box.findPorts(ctx)
	}
	if err != nil {
		_ = box.close() // why it did not start matters more
		return nil, fmt.Errorf("image %s: %w", c.image, err)
	}
	return newBox(box.keeper, box, "python3"), nil
}

func (b *container) start(env map[string]string) error {
	all := pythonVariables()
	maps.Copy(all, env)
	file, inherited, err := splitVariables(all)
	if err != nil {
		return err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reader.Close()
	go func() {
		_, _ = io.WriteString(writer, file) // a client that does not read it has failed, and says why
		writer.Close()
	}()
	cmd := detached(context.Background(), b.backend.engine, b.runArguments(inherited)...)
	cmd.ExtraFiles, cmd.Env = []*os.File{reader}, os.Environ()
	for _, name := range inherited {
		cmd.Env = append(cmd.Env, name+"="+all[name])
	}
	if b.keeper, err = startKeeper(cmd); err != nil {
		return err
	}
	b.keeper.output.hide(env)
	return nil
}

func (b *container) runArguments(inherited []string) []string {
	args := append([]string{"run", "--interactive", "--name", b.name, "--env-file", "/dev/fd/3"}, b.backend.confinement()...)
	for _, name := range inherited {
		args = append(args, "--env", name)
	}
	for _, port := range slices.Compact(slices.Sorted(slices.Values(b.backend.options.Ports))) {
		args = append(args, "--publish", fmt.Sprint("127.0.0.1::", port))
	}
	return append(args, "--", b.backend.id, "-c", containerKeeper, "sh", readyLine, failedLine, strconv.Itoa(terminateSeconds))
}

// clientVariable matches the variables that steer an engine's client, or the programs that it starts.
var clientVariable = regexp.MustCompile(`(?i)^((DOCKER|PODMAN|_?CONTAINERS?|STORAGE|REGISTRY|LD|DYLD|XDG|SSH|SSL|BASH)_.*|` +
	`.*_PROXY|PATH|HOME|TMPDIR|ENV|GODEBUG|GCONV_PATH)$`)

// splitVariables returns an env-file, and the names of the variables that its format cannot hold. Those
// have to pass through the client's own environment.
func splitVariables(env map[string]string) (file string, inherited []string, err error) {
	const longestLine = 60_000
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(env)) {
		line := name + "=" + env[name]
		switch {
		case !strings.ContainsAny(line, "\r\n") && len(line) <= longestLine && utf8.ValidString(line):
			lines.WriteString(line + "\n")
		case clientVariable.MatchString(name):
			return "", nil, fmt.Errorf("the environment variable %s must be one short line of text", name)
		default:
			inherited = append(inherited, name)
		}
	}
	return lines.String(), inherited, nil
}

func (b *container) findPorts(ctx context.Context) error {
	for _, port := range b.backend.options.Ports {
		address, err := b.backend.ask(ctx, "port", b.name, fmt.Sprint(port, "/tcp"))
		if err != nil {
			return fmt.Errorf("port %d was not published: %w", port, err)
		}
		b.addresses[port], _, _ = strings.Cut(address, "\n")
	}
	return nil
}

func (b *container) command(ctx context.Context, argv []string) *exec.Cmd {
	marker := rand.Text()
	args := []string{"exec", "--interactive", "--env", markerVariable + "=" + marker, "--", b.name}
	cmd := detached(ctx, b.backend.engine, append(args, argv...)...)
	cmd.Cancel = func() error {
		// Killing the client alone would leave the command running.
		err := killGroup(cmd)
		if b.keeper.ended.Err() == nil {
			_, _ = b.backend.ask(b.keeper.ended, "exec", "--", b.name, "/bin/sh", "-c", killMarked, "sh", marker) // or it ends with the box
		}
		return err
	}
	return cmd
}

func (b *container) dial(ctx context.Context, port int) (net.Conn, error) {
	address, published := b.addresses[port]
	if !published {
		return nil, fmt.Errorf("port %d of the sandbox is not published", port)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func (b *container) close() error {
	diedEarlier := b.keeper.ended.Err() != nil
	if b.keeper.stop(terminateSeconds*time.Second + engineTimeout) {
		return nil // and --rm has removed it
	}
	_, err := b.backend.ask(context.Background(), "rm", "--force", "--volumes", "--", b.name)
	if err != nil && !strings.Contains(strings.ToLower(err.Error()), "no such container") {
		return fmt.Errorf("the container %s was not removed: %w", b.name, err)
	}
	if diedEarlier {
		return errors.New("the sandbox's container ended before its rollout did")
	}
	return fmt.Errorf("/terminate.sh of the image %s failed or took over %d s (%v)",
		b.backend.image, terminateSeconds, b.keeper.cmd.ProcessState)
}
