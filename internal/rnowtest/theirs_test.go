//go:build rnow

package rnowtest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestRnowTemplates(t *testing.T) {
	// This finds the package without importing it.
	const locate = "import importlib.util as u; print(u.find_spec('rnow').submodule_search_locations[0])"
	folder, err := exec.CommandContext(t.Context(), required(t, "LOCKSTEP_RNOW_PYTHON"), "-c", locate).Output()
	must(t, err)
	testTemplates(t, strings.TrimSpace(string(folder)), map[string]func(*workspace){
		"rl-single":         trainAllOfRLSingle,
		"sft":               trainSupervised,
		"posttrain":         trainSupervised,
		"off-distill-agent": trainSupervised,
		"rl-tools":          trainWithWikipedia,
		"mcp-tavily":        trainWithTavily,
		"skyrl-sql":         trainWithS3,
		"tutorial-reward":   failsAsAnExercise,
		"tutorial-tool":     failsAsAnExercise,
		"first-rl":          refused("train.jsonl does not exist"),
		"rl-browser":        trainWithBrowser,
		"on-distill-agent":  distillWithBrowser,
		"kernel":            lacksEngineAndKeys,
	})
}

func TestRnowOldTemplates(t *testing.T) {
	testTemplates(t, filepath.Join(required(t, "LOCKSTEP_RNOW_OLD"), "rnow"), map[string]func(*workspace){
		"rl-single":       trainOnBoxedAnswer,
		"sft":             func(w *workspace) { w.train(randomModel(w.t), "data.batch_size=2", "data.val_split=0.02") },
		"deepseek-aha":    trainCountdown,
		"rl-nextjs":       trainNextJS,
		"rl-tools":        trainWithWikipedia,
		"mcp-tavily":      trainWithTavily,
		"tutorial-reward": failsAsAnExercise,
		"tutorial-tool":   failsAsAnExercise,
		"new":             refused("train.jsonl: the file has no rows"),
	})
}

// testTemplates gives a copy of each of a package's templates to its test.
func testTemplates(t *testing.T, pkg string, tests map[string]func(*workspace)) {
	configs, err := filepath.Glob(filepath.Join(pkg, "templates", "*", "config.yml"))
	must(t, err)
	if len(configs) != len(tests) {
		t.Fatalf("there are %d tests, but the templates in %s are %q", len(tests), pkg, configs)
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			must(t, os.CopyFS(w.dir, os.DirFS(filepath.Join(pkg, "templates", name))))
			// That Python and its uv are all there is, so that no test depends on a container engine.
			w.env = append(w.env, "PATH="+filepath.Dir(required(t, "LOCKSTEP_RNOW_PYTHON")), "KERNEL_API_KEY=", "OPENAI_API_KEY=", "LLM_JUDGE_API_KEY=")
			w.intercept(nil)
			test(w)
		})
	}
}

func required(t *testing.T, variable string) string {
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("set %s: see the package's documentation", variable)
	}
	return value
}

func trainSupervised(w *workspace) {
	w.train(randomModel(w.t), "data.batch_size=2")
}

// boxed gives the first row's answer in a form that only a parser of LaTeX finds equal.
func (w *workspace) boxed() puppet {
	answer := strings.TrimSuffix(strings.TrimPrefix(fmt.Sprint(w.firstMetadata()["expected_answer"]), `\(`), `\)`)
	return puppet{right: `So it is $\boxed{\frac{2 \cdot ` + answer + `}{2}}$`, wrong: `So it is $\boxed{-123456}$`}
}

// trainAllOfRLSingle overrides nothing but the model and sizes, so one batch must hold every row.
func trainAllOfRLSingle(w *workspace) {
	p := w.boxed()
	rows := len(readLines[any](w.t, filepath.Join(w.dir, "train.jsonl")))
	run := w.train(p.write(w.t), fmt.Sprint("data.batch_size=", rows), "data.group_size=4")
	for _, e := range readLines[episode](w.t, filepath.Join(run, "rollouts.jsonl")) {
		right := e.Messages[len(e.Messages)-1].Content == p.right
		if e.Errors != nil || e.Row == "train.jsonl:1" && right != (e.Reward == 1) {
			w.t.Fatalf("wrongly scored: %+v", e)
		}
	}
}

func trainOnBoxedAnswer(w *workspace) {
	w.trainFirstRow(w.boxed(), 1, "")
}

func trainCountdown(w *workspace) {
	// The first row's target is the sum of its numbers.
	sum := strings.ReplaceAll(strings.Trim(fmt.Sprint(w.firstMetadata()["numbers"]), "[]"), " ", " + ")
	w.trainFirstRow(puppet{right: `\boxed{` + sum + `}`, wrong: `\boxed{1 + 1}`}, 2, "")
}

func trainNextJS(w *workspace) {
	const layout = "function Frame({ children }: { children: React.ReactNode }) { return <main>{children}</main> }"
	w.trainFirstRow(puppet{right: "```tsx\n" + layout + "\n```", wrong: "```tsx\nconst one = 1\n```"}, 2, "")
}

// searching calls a search tool, and then answers the first row.
func (w *workspace) searching(tool string) puppet {
	return puppet{toolCall(tool, "query", "awards"), fmt.Sprint("Final Answer: ", w.firstMetadata()["expected_answer"]), "Final Answer: ?"}
}

func trainWithWikipedia(w *workspace) {
	w.standInForWikipedia()
	w.trainFirstRow(w.searching("internet_search"), 1, "All about awards")
}

func trainWithTavily(w *workspace) {
	w.trainFirstRow(w.searching("tavily_search"), 1, "All about awards", "rollout.mcp_url="+standInForMCP(w.t, "tavily_search"))
}

func trainWithS3(w *workspace) {
	// The template keeps databases in a fixed folder, where a stand-in must not take a real one's name.
	id := "stand-in-" + rand.Text()
	w.t.Cleanup(func() { _ = os.Remove("/tmp/skyrl_dbs/" + id + ".sqlite") }) // absent if the test failed
	w.standInForS3("dbs/"+id+".sqlite", "CREATE TABLE pets (name); INSERT INTO pets VALUES ('Rex'), ('Tib');")
	const query = "SELECT name FROM pets"
	path := filepath.Join(w.dir, "train.jsonl")
	rows := readLines[map[string]any](w.t, path)
	rows[0]["metadata"] = map[string]string{"db_id": id, "expected_sql": query + " ORDER BY name DESC"}
	var lines []byte
	for _, row := range rows {
		line, err := json.Marshal(row)
		must(w.t, err)
		lines = slices.Concat(lines, line, []byte("\n"))
	}
	must(w.t, os.WriteFile(path, lines, 0o666))
	w.trainFirstRow(puppet{toolCall("sql", "query", query), "<solution>" + query + "</solution>", "<solution>SELECT 1</solution>"}, 2, "Rex")
}

const noEngine = "docker.*podman"

// browserStandIn returns the settings that replace the container of a template that browses by a server
// on loopback. First it makes sure that without them, check asks for a container engine.
func (w *workspace) browserStandIn() []string {
	server := "rollout.mcp_url=" + standInForMCP(w.t, "browser_search")
	w.requireProblem(`train.jsonl:1: .*local/playwright.*`+noEngine, server)
	return []string{"sandbox.backend=bubblewrap", server}
}

func trainWithBrowser(w *workspace) {
	w.trainFirstRow(w.searching("browser_search"), 2, "All about awards", w.browserStandIn()...)
}

func distillWithBrowser(w *workspace) {
	student, teacher := w.searching("browser_search"), randomModel(w.t)
	student.addTokens(w.t, filepath.Join(teacher, "tokenizer.json"))
	run := w.train(student.write(w.t), append(w.browserStandIn(), "teacher.path="+teacher)...)
	for _, e := range readLines[episode](w.t, filepath.Join(run, "rollouts.jsonl")) {
		e.requireResult(w.t, "All about awards")
	}
}

func lacksEngineAndKeys(w *workspace) {
	output := w.requireProblem(`train.jsonl:1: .*local/kernel.*` + noEngine)
	for _, key := range []string{"KERNEL_API_KEY", "OPENAI_API_KEY"} {
		if !strings.Contains(output, key+", which is not set") {
			w.t.Errorf("%s is not named in:\n%s", key, output)
		}
	}
}

// failsAsAnExercise is for the tutorials, whose reward is left for the reader to write.
func failsAsAnExercise(w *workspace) {
	w.requireProblem("rewards.py:5: reward accuracy: its body is empty")
}

func refused(pattern string) func(*workspace) {
	return func(w *workspace) { w.requireProblem(pattern) }
}

// requireProblem runs check, which must fail with one problem that matches the pattern. It returns the output.
func (w *workspace) requireProblem(pattern string, settings ...string) string {
	w.t.Helper()
	output := w.exit(1, append([]string{"check", "--model", randomModel(w.t), "--device", "cpu"}, settings...)...)
	if !regexp.MustCompile(`\nlockstep: ` + pattern + `.*\n$`).MatchString(output) {
		w.t.Errorf("want only a problem like %q in:\n%s", pattern, output)
	}
	return output
}
