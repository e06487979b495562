//go:build sdk

package sdktest

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"lockstep/internal/programtest"
)

// The variables that name the interpreters.
const (
	newestPython = "LOCKSTEP_TINKER_PYTHON"
	oldPython    = "LOCKSTEP_TINKER_OLD_PYTHON"
)

// binary is the lockstep command, which TestMain builds once for all the tests.
var binary string

func TestMain(m *testing.M) { os.Exit(programtest.Run(m, &binary)) }

// server is a running lockstep serve.
type server struct {
	url  string // http://127.0.0.1:PORT
	kill func() // sends SIGKILL and waits; the end of the test calls it too
}

// startServer runs lockstep serve on the CPU and a free port, and waits until it listens. args name the model.
func startServer(t *testing.T, args ...string) server {
	t.Helper()
	s, err := launch(t, args...)
	must(t, err)
	return s
}

// launch is startServer for any goroutine.
func launch(t *testing.T, args ...string) (server, error) {
	cmd := exec.Command(binary, append([]string{"serve", "--device", "cpu", "--listen", "127.0.0.1:0"}, args...)...)
	cmd.Env = cleanEnvironment(t)
	var log bytes.Buffer
	cmd.Stderr = &log
	output, err := cmd.StdoutPipe()
	if err != nil {
		return server{}, err
	}
	if err := cmd.Start(); err != nil {
		return server{}, err
	}
	kill := sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()         // reports the signal
	})
	t.Cleanup(func() {
		kill()
		if t.Failed() {
			t.Logf("the server's log:\n%s", &log)
		}
	})
	line, err := bufio.NewReader(output).ReadString('\n')
	url, ready := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if err != nil || !ready {
		return server{}, fmt.Errorf("lockstep serve printed %q instead of its address", line)
	}
	return server{url: url, kill: kill}, nil
}

// runPython runs the interpreter that a variable names, with both clients pointed at url, and returns its standard
// output. env holds more NAME=VALUE pairs.
func runPython(t *testing.T, variable, url string, env []string, args ...string) []byte {
	t.Helper()
	interpreter := os.Getenv(variable)
	if interpreter == "" {
		t.Fatalf("set %s (see doc.go), or run make check-sdk", variable)
	}
	cmd := exec.CommandContext(t.Context(), interpreter, append([]string{"-B"}, args...)...)
	cmd.Env = append(cleanEnvironment(t),
		"TINKER_BASE_URL="+url, "TINKER_API_KEY=tml-test", "TINKER_TELEMETRY=0",
		"OPENAI_BASE_URL="+url+"/v1", "OPENAI_API_KEY=tml-test", "OMP_NUM_THREADS=1")
	cmd.Env = append(cmd.Env, env...)
	var log bytes.Buffer
	cmd.Stderr = &log
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("python %s: %v\n%s%s", strings.Join(args, " "), err, output, &log)
	}
	if log.Len() > 0 {
		t.Logf("%s", &log)
	}
	return output
}

func cleanEnvironment(t *testing.T) []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir(), "HF_HUB_OFFLINE=1"}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
