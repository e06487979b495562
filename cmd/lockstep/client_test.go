//go:build client

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// useClient makes the rest of the test run a build without cgo.
func useClient(t *testing.T) {
	full, client := binary, filepath.Join(t.TempDir(), "lockstep")
	build := exec.Command("go", "build", "-o", client, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	binary = client
	t.Cleanup(func() { binary = full })
}

func TestClientBuildGivesTheFullBuildsResults(t *testing.T) {
	w := newWorkspace(t)
	service := w.startService(t.TempDir())
	w.write("rewards.py", "from rnow.core import RewardArgs, reward\n\n@reward\n"+
		"def letters(args: RewardArgs, messages: list) -> float:\n    return len(str(messages[-1]['content'])) % 7 / 7\n")
	const reward = `"rewards": ["letters"]`
	w.write("train.jsonl", promptRow("one", reward)+promptRow("two", reward))
	w.succeed("run", "-o", "local")
	w.succeed("export", "local", "--merge", "-o", "local-merged")
	expected := map[string]string{}
	for _, line := range []string{"eval --json", "test --json --all"} {
		expected[line] = w.succeed(strings.Fields(line)...).stdout
	}

	useClient(t)
	w.succeed("init", "--template", "quickstart", "fresh")
	w.succeed("check", service.setting)
	w.succeed("run", "-o", "remote", service.setting)
	w.assertSameRun("local", "remote")
	for line, want := range expected {
		if got := w.succeed(append(strings.Fields(line), service.setting)...).stdout; got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
	w.succeed("export", "remote", "--merge", "-o", "merged")
	if w.read("merged/model.safetensors") != w.read("local-merged/model.safetensors") {
		t.Error("the client merged other weights")
	}
	assertContains(t, w.succeed("trace", "replay", "remote").stdout, "ends with reward")
	w.exit(0, "a-key-for-this-test\n", "login", service.url)
	assertContains(t, w.succeed("status").stdout, service.url, "remote")

	for _, args := range [][]string{{"run"}, {"eval"}, {"doctor"}, {"serve", "--model", w.Model, "--listen", "127.0.0.1:0", "--state", t.TempDir()}} {
		assertContains(t, w.fail(args...), "has no device", "engine.url")
	}
}
