package main

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func traceWorkspace(t *testing.T) (w *workspace, platoon string) {
	w = newWorkspace(t)
	w.env = append(w.env, "OPENAI_BASE_URL=", "OPENAI_API_KEY=", "XDG_CACHE_HOME="+t.TempDir())
	platoon, err := filepath.Abs("../../internal/trace/testdata")
	check(t, err)
	return w, platoon
}

func TestTraceReadsARun(t *testing.T) {
	w, _ := traceWorkspace(t)
	w.succeed("run", "--name", "demo") // its three steps have 8, 4 and 8 episodes
	shown := w.succeed("trace", "show", "demo").stdout
	if strings.Count(shown, "(step 3, group") != 8 || strings.Contains(shown, "(step 2") {
		t.Errorf("show printed\n%s", shown)
	}
	assertContains(t, w.succeed("trace", "replay", "runs/demo", "--steps", "1").stdout, "begins train.jsonl:", "ends with reward")
	assertContains(t, w.succeed("trace", "errors", "demo", "--success", "2").stdout, "0 of 20 rollouts succeeded", "cut off at a limit")
	assertContains(t, w.succeed("trace", "compare", "demo", "demo", "--a-steps", "1", "--b-steps", "2-").stdout, "A is demo at 1: ", "of 12 rollouts")
	assertContains(t, w.fail("trace", "show", "demo", "--steps", "9"), "no rollouts in", "--steps 9")
	assertContains(t, w.fail("trace", "show", "absent"), "absent is not a file")
	assertContains(t, w.fail("trace", "show", "."), "is a project")
}

func TestTraceReadsAnEnvironmentsEvents(t *testing.T) {
	w, _ := traceWorkspace(t)
	w.write("guess.yaml", fmt.Sprintf(`experiment_name: guess
trial_name: one
total_train_steps: 2
gconfig: {max_new_tokens: 2}
workflow_config: {group_size: 2, rollout_config: {max_steps: 1}}
actor: {path: %q, lora_rank: 4}
env: {name: number-search, actions: tools}
`, w.Model))
	w.succeed("run", "-c", "guess.yaml")
	assertContains(t, w.succeed("trace", "show", "guess-one").stdout, "(step 2)", "goal: ", "step 0")
	type report struct{ Counts struct{ Rollouts int } }
	events := decode[report](t, w.succeed("trace", "errors", "guess-one", "--json").stdout)
	log := decode[report](t, w.succeed("trace", "errors", "runs/guess-one/rollouts.jsonl", "--json").stdout)
	if events != log || events.Counts.Rollouts == 0 {
		t.Errorf("the events hold %v, and the log %v", events, log)
	}
}

func TestTraceTakesPlatoonsCommandLines(t *testing.T) {
	w, data := traceWorkspace(t)
	assertContains(t, w.succeed("trace", "show-dump", "--dir", data+"/dumps").stdout, "won-by-a", `\x1b[2J`)
	out := w.succeed("trace", "analyze-compare", "old", "new", "--a-dir", data+"/a", "--b", data+"/b/events_0.jsonl", "--no-ui")
	if counts := decode[struct{ Counts map[string]int }](t, out.stdout).Counts; counts["a_better"] != 1 || counts["unmatched"] != 7 {
		t.Errorf("got %v", counts)
	}
	out = w.succeed("trace", "analyze-errors", "old", "--dir", data+"/a", "--sample", "3", "--sample-seed", "1", "--no-cluster", "--no-ui")
	if issues := decode[struct{ Issues []any }](t, out.stdout).Issues; len(issues) != 3 {
		t.Errorf("got %v", issues)
	}
	for _, args := range [][]string{
		{"tail"}, {"nonsense"}, {"replay", ".", "--delay", "-1"}, {"show", ".", "--steps", "x"}, {"errors", ".", "--success", "x"},
		{"errors", ".", "--llm-issues"}, {"errors", ".", "--model", "without-a-url"},
	} {
		w.exit(exitUsage, "", append([]string{"trace"}, args...)...)
	}
}

func TestTraceAsksAModelWithItsLogin(t *testing.T) {
	w, data := traceWorkspace(t)
	const key = "stored-0123456789abcdef"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, `{"choices": [{"message": {"content": "{\"haste\": [0, 1]}"}}]}`)
	}))
	defer server.Close()
	args := []string{"trace", "errors", data + "/b", "--model", "judge", "--analysis-url", server.URL + "/v1"}
	refused := w.exit(exitFailure, "", args...)
	assertContains(t, refused.stderr, "lockstep login")
	assertContains(t, refused.stdout, "KeyError: <text>")
	w.exit(0, key, "login", server.URL)
	assertContains(t, w.succeed(args...).stdout, "  haste")
}

func TestTraceTailPrintsUntilInterrupted(t *testing.T) {
	w, _ := traceWorkspace(t)
	check(t, os.Mkdir(w.path("events"), 0o777))
	cmd := w.command("trace", "tail", "--dir", "events")
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	for _, id := range []string{"first", "second"} {
		w.write("events/"+id+".jsonl", fmt.Sprintf(`{"type": "trajectory_created", "trajectory": {"id": %q}}`+"\n", id))
		lines.Scan()
		assertContains(t, lines.Text(), id+" begins")
	}
	check(t, cmd.Process.Signal(os.Interrupt))
	check(t, cmd.Wait())
}
