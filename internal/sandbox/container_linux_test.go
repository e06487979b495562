package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// standInScript notes its arguments, each followed by |. A file NAME.fails makes that command fail.
const standInScript = `#!/bin/sh
PATH=/usr/bin:/bin
cd "$(dirname "$0")"
echo "$(printf '%s|' "$(basename "$0")" "$@")" >>calls
if [ -e "$(basename "$0")-$1.fails" ]; then cat "$(basename "$0")-$1.fails" >&2; exit 1; fi
case $1 in
build | pull) touch present ;;
image) [ -e present ] && echo sha256:abc ;;
port) cat address ;;
run)
	[ "$2" = --interactive ] || exit 0
	cat /dev/fd/3 >env-file; env >client-env; echo ` + readyLine + `; cat; [ ! -e terminate.fails ] ;;
esac
`

// A standIn is a folder, the only one on PATH, with programs that pretend to be engines.
type standIn string

func newStandIn(t *testing.T, names ...string) standIn {
	folder := t.TempDir()
	for _, name := range names {
		write(t, filepath.Join(folder, name), standInScript)
	}
	t.Setenv("PATH", folder)
	return standIn(folder)
}

func (s standIn) path(name string) string { return filepath.Join(string(s), name) }

func (s standIn) read(name string) string {
	content, _ := os.ReadFile(s.path(name))
	return string(content)
}

func (s standIn) wantCalls(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if calls := s.read("calls"); !strings.Contains(calls, part) {
			t.Errorf("no %q in the calls:\n%s", part, calls)
		}
	}
}

func TestContainerCommands(t *testing.T) {
	engine := newStandIn(t, "docker", "podman")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	write(t, engine.path("address"), listener.Addr().String()+"\n")
	p := choose(t, Options{Memory: testMemory, Ports: []int{testPort}}, "mcp/playwright")
	box := open(t, p, map[string]string{"KEY": "first-secret", "PEM": "second-secret\nline", "DOCKER_HOST": "third-secret"})
	run(t, box, "ls", "-l")
	connection, err := box.Dial(testPort)
	must(t, err)
	connection.Close()
	_, err = box.Dial(testPort + 1)
	wantError(t, err, "not published")

	name := box.inside.(*container).name
	engine.wantCalls(t, "docker|pull|--|docker.io/mcp/playwright|", "docker|run|--interactive|--name|"+name, "|--rm|",
		"|--memory|134217728|--memory-swap|134217728|--pids-limit|512|", "|--env|PEM|--publish|127.0.0.1::8931|--|sha256:abc|-c|",
		"|--|"+name+"|ls|-l|")
	if strings.Contains(engine.read("calls"), "-secret") {
		t.Error("a value is on a command line")
	}
	if file := engine.read("env-file"); !strings.HasPrefix(file, "DOCKER_HOST=third-secret\nKEY=first-secret\nPYTHON") {
		t.Errorf("the env-file is %q", file)
	}
	if env := engine.read("client-env"); !strings.Contains(env, "PEM=second-secret\nline") || strings.Contains(env, "third-secret") {
		t.Error("the client should have the variable of two lines, and no other")
	}
	_, err = p.Open(t.Context(), map[string]string{"LD_PRELOAD": "a\nb"})
	wantError(t, err, "LD_PRELOAD must be one short line")
	_, err = p.Open(t.Context(), map[string]string{"--privileged": ""})
	wantError(t, err, "cannot name an environment variable")
}

func TestContainerThatEndsBadlyIsRemovedByForce(t *testing.T) {
	engine := newStandIn(t, "podman")
	p := choose(t, Options{}, "python:3.11")
	box, err := p.Open(t.Context(), nil)
	must(t, err)
	write(t, engine.path("terminate.fails"), "")
	wantError(t, box.Close(), "/terminate.sh")
	engine.wantCalls(t, "podman|rm|--force|--volumes|--|"+box.inside.(*container).name)

	write(t, engine.path("podman-run.fails"), "bad key \x1b[31msk-12345678")
	_, err = p.Open(t.Context(), map[string]string{"KEY": "sk-12345678"})
	wantError(t, err, "did not start", "python:3.11", "bad key [31m***")
}

func TestCheckPullsNothingAndChooseBuilds(t *testing.T) {
	engine, o := newStandIn(t, "docker", "podman"), Options{Project: t.TempDir()}
	write(t, engine.path("docker-info.fails"), "Cannot connect to the Docker daemon")
	write(t, o.Project+"/Dockerfile.tools", "FROM scratch")
	if backend, err := Check(t.Context(), o, "local/tools"); backend != Podman || engine.read("calls") != "docker|info|\npodman|info|\n" {
		t.Errorf("got %q, %v after the calls %q", backend, err, engine.read("calls"))
	}
	choose(t, o, "local/tools")
	engine.wantCalls(t, fmt.Sprintf("|--file|%s/Dockerfile.tools|--|%[1]s|", o.Project))
	if choose(t, o, "present"); strings.Contains(engine.read("calls"), "pull") {
		t.Error("an image that was there was pulled")
	}
}

func TestImageThatCannotBeHadIsRefused(t *testing.T) {
	engine, project := newStandIn(t, "docker"), t.TempDir()
	refuses := func(backend, image string, parts ...string) {
		t.Helper()
		_, err := Choose(t.Context(), Options{Backend: backend, Project: project}, image)
		wantError(t, err, parts...)
	}
	for _, image := range []string{"--privileged", "-v", "a b", "a\nb", "local/../x", "local/", "local/a/b", "é"} {
		refuses(Auto, image, "is not the name of an image")
	}
	refuses(Auto, "local/x", "Dockerfile.x, which the project does not have")
	if calls := engine.read("calls"); calls != "" {
		t.Errorf("bad names reached the engine: %s", calls)
	}
	write(t, project+"/Dockerfile.x", "")
	write(t, engine.path("docker-build.fails"), "unknown instruction")
	refuses(Auto, "local/x", "could not build Dockerfile.x", "unknown instruction")
	write(t, engine.path("docker-pull.fails"), "access denied")
	refuses(Auto, "ghcr.io/a/b", "could not pull the image ghcr.io/a/b", "access denied")
	engine.wantCalls(t, "|pull|--|ghcr.io/a/b|")
	write(t, engine.path("present"), "")
	write(t, engine.path("docker-run.fails"), "OCI runtime error")
	refuses(Auto, "python", "cannot run /bin/sh in the image python", "OCI runtime error")
	refuses(Podman, "python", "podman is not installed")
	write(t, engine.path("docker-info.fails"), "no daemon")
	refuses(Auto, "python", "the image python", "docker does not work (no daemon)", "podman is not installed")
}

// The script that is a container's first process needs no engine to be tested: bubblewrap gives it a root.
func TestContainerKeeperRunsTheScriptsOfAnImage(t *testing.T) {
	for _, c := range []struct {
		name, start, terminate, log, failure string
		endsBadly                            bool
	}{
		{name: "no scripts"},
		{name: "both", start: `sleep 0.2; echo start >>/out/log; exec "$@"`, terminate: "echo end >>/out/log", log: "start\nready\nend\n"},
		{name: "server", start: "sleep 600", terminate: "echo end >>/out/log", log: "ready\nend\n"},
		{name: "failure", start: `echo no browser >&2; exit 3; exec "$@"`, failure: "no browser /start.sh ended with status 3"},
		{name: "stuck", terminate: "sleep 600", endsBadly: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			folder, seconds := t.TempDir(), "100"
			if c.endsBadly {
				seconds = "0.1"
			}
			args := append(systemView().options(), "--unshare-all", "--as-pid-1", "--dev", "/dev", "--bind", folder, "/out")
			for name, script := range map[string]string{"/start.sh": c.start, "/terminate.sh": c.terminate} {
				if script != "" {
					write(t, folder+name, "#!/bin/sh\n"+script)
					args = append(args, "--ro-bind", folder+name, name)
				}
			}
			args = append(args, "/bin/sh", "-c", containerKeeper, "sh", readyLine, failedLine, seconds)
			k, err := startKeeper(detached(context.Background(), "bwrap", args...))
			must(t, err)
			if err := k.await(t.Context()); c.failure != "" {
				wantError(t, err, c.failure)
			} else {
				must(t, err)
			}
			write(t, folder+"/log", standIn(folder).read("log")+"ready\n")
			if k.stop(time.Minute) == c.endsBadly || !k.cmd.ProcessState.Exited() {
				t.Errorf("the keeper ended with %v", k.cmd.ProcessState)
			}
			if log := standIn(folder).read("log"); c.log != "" && log != c.log {
				t.Errorf("the order was %q, want %q", log, c.log)
			}
		})
	}
}

// realEngine finds the engine as a run would, and skips the test only if none answers.
func realEngine(t *testing.T) (o Options, image string) {
	o = Options{Memory: testMemory, Project: t.TempDir()}
	image = cmp.Or(os.Getenv("LOCKSTEP_TEST_IMAGE"), "python:3.11-slim")
	must(t, CheckImage(o.Project, image))
	var err error
	if o.Backend, err = Check(t.Context(), o, image); err != nil {
		t.Skip(err)
	}
	list := func() string {
		names, err := capture(exec.Command(o.Backend, "ps", "--all", "--quiet", "--filter", "label=lockstep.sandbox"))
		must(t, err)
		return names
	}
	before := list()
	t.Cleanup(func() { eventually(t, "no container is left", func() bool { return list() == before }) })
	return o, image
}

func TestEngineBoxes(t *testing.T) {
	o, image := realEngine(t)
	testBoxes(t, o, image)
}

func TestEngineBuildsAndStartsALocalImage(t *testing.T) {
	o, image := realEngine(t)
	write(t, o.Project+"/Dockerfile.server", "FROM "+image+"\nCOPY greeter.py start.sh terminate.sh /\nENTRYPOINT [\"false\"]\n")
	write(t, o.Project+"/greeter.py", greeter)
	write(t, o.Project+"/start.sh", "#!/bin/sh\n[ -n \"$KEY\" ] || exit 4\nsleep 1; echo $KEY >/started\n"+
		"[ -n \"$PORT\" ] && python3 /greeter.py 0.0.0.0 $PORT &\nexec \"$@\"\n")
	write(t, o.Project+"/terminate.sh", "#!/bin/sh\n[ ! -e /fail ]\n")
	p := choose(t, o, "local/server")
	_, err := p.Open(t.Context(), nil)
	wantError(t, err, "/start.sh ended with status 4")
	box, err := p.Open(t.Context(), map[string]string{"KEY": "value"})
	must(t, err)
	if got := shell(t, box, "cat /started; touch /fail"); got != "value" {
		t.Errorf("/start.sh wrote %q", got)
	}
	wantError(t, box.Close(), "/terminate.sh")

	t.Run("port", func(t *testing.T) {
		o.Ports = []int{testPort}
		box := open(t, choose(t, o, "local/server"), map[string]string{"KEY": "value", "PORT": fmt.Sprint(testPort)})
		eventually(t, "the server answers", func() bool { return greeting(box.Dial(testPort)) == "hello" })
		if address := box.inside.(*container).addresses[testPort]; !strings.HasPrefix(address, "127.0.0.1:") {
			t.Errorf("the port is published on %s", address)
		}
	})
}

func TestEngineLimitsMemory(t *testing.T) {
	o, image := realEngine(t)
	box := open(t, choose(t, o, image), nil)
	wantError(t, box.Command(box.Python(), "-c", `b"x" * (256 << 20)`).Run(), "exit status 137")
}
