package harness

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	boxedTools = header + `import os
@tool(sandbox=True)
def append(text: str) -> str:
    """Append to the notes, and return them."""
    with open("notes", "a+") as file:
        file.write(text)
        file.seek(0)
        return file.read()

@tool(sandbox=True)
def variable(name: str) -> str:
    """Read the environment."""
    return os.environ.get(name, "unset")
`
	boxedRewards = header + `
@reward(sandbox=True)
def noted(args: RewardArgs, messages: list) -> float:
    return len(open("notes").read()) / 4 + len(args.secrets)
`
)

func TestAnEpisodesToolsAndRewardsShareOneBox(t *testing.T) {
	t.Setenv("OWNERS_TOKEN", "a")
	h := open(t, load(t, files{
		"tools.py": boxedTools, "rewards.py": boxedRewards, ".env": "PROJECTS=b",
		"train.jsonl": rows(`"rewards": ["noted", "contains"], "docker": "some/image", "docker_env": {"ROWS": "c"}`),
	}, "sandbox.backend=bubblewrap"))
	wantText(t, h.Notices(), `train.jsonl:1: the image "some/image" is not used`)
	must(t, os.Remove("tools.py")) // episodes run the code as it was at Open
	first, second := start(t, h, 0), start(t, h, 0)
	wantCall(t, first, "append", `{"text": "a"}`, "a")
	wantCall(t, second, "append", `{"text": "x"}`, "x")
	wantCall(t, first, "append", `{"text": "b"}`, "ab")
	for name, want := range map[string]string{"OWNERS_TOKEN": "unset", "PROJECTS": "unset", "ROWS": "c"} {
		wantCall(t, first, "variable", fmt.Sprintf(`{"name": %q}`, name), want)
	}
	if got := first.Score(t.Context(), reply("7")); got.Total != 1.5 {
		t.Errorf("got %v", got)
	}
	if _, err := os.Stat("notes"); err == nil || h.code.pool != nil {
		t.Error("sandboxed code ran outside its box")
	}
}

func TestEpisodesWaitForABox(t *testing.T) {
	h := open(t, load(t, files{"tools.py": boxedTools + addTool}, "sandbox.max_open=1"))
	holder, impatient, patient := start(t, h, 0), start(t, h, 0), start(t, h, 0)
	wantCall(t, holder, "append", `{"text": "a"}`, "a")
	wantCall(t, impatient, "add", `{"a": 1}`, "2")

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := impatient.Call(ctx, "append", []byte(`{"text": "b"}`))
	wantText(t, err, "sandbox.max_open")
	if got := impatient.Score(t.Context(), reply("7")); !math.IsNaN(got.Total) {
		t.Errorf("an episode that got no box scores %v", got)
	}
	holder.Close()
	wantCall(t, patient, "append", `{"text": "c"}`, "c")
}

func TestAnEpisodeWhoseBoxDiedIsUnscored(t *testing.T) {
	e := start(t, open(t, load(t, files{"tools.py": boxedTools})), 0)
	must(t, e.room.open(t.Context()))
	must(t, e.room.box.Close())
	_, err := e.Call(t.Context(), "append", []byte(`{"text": "a"}`))
	if got := e.Score(t.Context(), reply("7")); err == nil || !math.IsNaN(got.Total) {
		t.Errorf("the call gives the error %v, and the score is %v", err, got)
	}
}

func TestCodeThatCannotRunInItsBoxIsRefused(t *testing.T) {
	_, err := try(t, load(t, files{"tools.py": "assert False, \"wrong place\"\n" + boxedTools}), false)
	wantText(t, err, "train.jsonl:1: the row is offered a tool with sandbox=True: in the sandbox: tools.py:1: ", "wrong place")
}

func TestImagesThatCannotBeHadAreNamed(t *testing.T) {
	installEngines(t, "echo no daemon >&2; exit 1")
	h, err := try(t, load(t, files{
		"Dockerfile.browser": "FROM scratch",
		"train.jsonl":        rows(`"docker": "local/browser", "tools": ["click"]`, `"docker": "local/absent"`),
	}, "rollout.mcp_url=localhost:8931"), true)
	wantText(t, err,
		"train.jsonl:1: the MCP server at localhost:8931 runs in the row's container: the image local/browser needs a container engine",
		"train.jsonl:2: ", "Dockerfile.absent")
	if strings.Count(fmt.Sprint(err), "\n") != 1 || h.Exact() {
		t.Errorf("got %v, exactly: %v", err, h.Exact())
	}
}

// standInEngine logs each container, keeps it until its input ends, and publishes every port at $PUBLISHED.
const standInEngine = `case "$1 $2" in
image*) echo id ;;
port*) echo "$PUBLISHED" ;;
"run --interactive") echo >>containers; shift $(($# - 3)); echo "$1"; cat >/dev/null ;;
esac`

func TestLocalhostIsTheContainersForRowsWithAnImage(t *testing.T) {
	installEngines(t, standInEngine)
	t.Setenv("PUBLISHED", serveTools(t, "inside").Listener.Addr().String())
	h := open(t, load(t, files{"train.jsonl": rows(`"docker": "some/image"`, `"docker": "some/image"`, "")},
		"rollout.mcp_url="+serveTools(t, "outside").Listener.Addr().String()))
	for row, want := range []string{"inside", "inside", "outside"} {
		if got := offered(t, h, row); got != want {
			t.Errorf("row %d is offered %q, want %q", row, got, want)
		}
		e := start(t, h, row)
		wantCall(t, e, want, `{"a":1}`, `{"a":1}`)
		wantCall(t, e, want, `{"a":2}`, `{"a":2}`)
	}
	log, err := os.ReadFile("containers")
	must(t, err)
	if len(log) != 3 {
		t.Errorf("%d containers ran, want one for the schemas and one for each of two episodes", len(log))
	}
}
