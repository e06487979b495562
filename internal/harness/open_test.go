package harness

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

const addTool = `
@tool
def add(a: int, b: int = 1) -> int:
    """Add <two> numbers."""
    return a + b
`

func TestOpenReportsEverythingAtOnce(t *testing.T) {
	down := serveTools(t)
	down.Close()
	contents := files{
		"config.yml": fmt.Sprintf("rollout:\n  mcp_url: ['%s/?key=sesame-sesame', 'http://localhost:1/?key=YOUR_API_KEY']\n", down.URL),
		".env":       "A=1\nsesame",
		"rewards.py": header + "@reward\ndef right(args: RewardArgs, messages: list) -> float: return 1.0\n" +
			"@reward\ndef lame(args: RewardArgs) -> float: return 1.0\n",
		"tools.py":    header + "import no_such_package as pipeline\n" + addTool,
		"train.jsonl": rows(slices.Repeat([]string{`"rewards": ["rihgt", "length"]`}, 1000)...),
	}
	for _, static := range []bool{true, false} {
		h, err := try(t, load(t, contents), static)
		wantText(t, err,
			".env:2: expected KEY=value",
			"rewards.py:5: ",
			"tools.py:2: the module no_such_package is not installed",
			"config.yml:6: rollout.mcp_url: the URL of localhost:1 has a placeholder where a key belongs",
			"config.yml:6: rollout.mcp_url: the MCP server at "+down.Listener.Addr().String()+" is unavailable",
			`train.jsonl:1: reward "rihgt" is neither built in nor marked @reward in rewards.py: did you mean right?`,
			"train.jsonl:1: reward length: the row needs min_length",
			"and 994 more)")
		if text := fmt.Sprint(err); strings.Count(text, "\n") != 6 || strings.Contains(text, "sesame") {
			t.Errorf("want 7 lines and no key, got\n%s", text)
		}
		if got := offered(t, h, 0); got != "add" || h.Exact() {
			t.Errorf("beside the error it offers %q, exactly: %v", got, h.Exact())
		}
	}
}

func TestAnUnknownRewardWithoutARewardsFile(t *testing.T) {
	_, err := try(t, load(t, files{"train.jsonl": rows(`"rewards": ["right"]`)}), true)
	wantText(t, err, `train.jsonl:1: reward "right" is not built in, and the project has no rewards.py`, "final_number")
}

func TestUnknownAndClashingTools(t *testing.T) {
	_, err := try(t, load(t, files{"tools.py": header + addTool, "train.jsonl": rows("", `"tools": ["serach"]`)},
		"rollout.mcp_url="+serveTools(t, "add", "search").URL), true)
	wantText(t, err, `has a tool "add", and so has tools.py:`,
		`train.jsonl:2: tool "serach" is neither marked @tool nor on an MCP server: did you mean "search"?`)
}

func TestStaticRunsNothingAndOffersWhatARunWould(t *testing.T) {
	p := load(t, files{
		"tools.py":    header + "open('imported', 'w').close()\n" + addTool,
		"train.jsonl": rows("", `"tools": []`, `"tools": ["search"]`, `"tools": ["search", "add"]`),
	}, "rollout.mcp_url="+serveTools(t, "search").URL)
	checked, err := try(t, p, true)
	must(t, err)
	if _, err := os.Stat("imported"); err == nil || !checked.Exact() {
		t.Errorf("tools.py ran (%v), or its schemas are not exact", err == nil)
	}
	running := open(t, p)
	for row, want := range []string{"add search", "", "search", "add search"} {
		static, live := checked.Tools(rowOf(t, p, row)), running.Tools(rowOf(t, p, row))
		if got := offered(t, running, row); got != want || spaced(static) != spaced(live) {
			t.Errorf("row %d is offered %q, want %q; checked %s, running %s", row, got, want, static, live)
		}
	}
	wantText(t, string(running.Tools(rowOf(t, p, 0))), `[{"type":"function","function":{"name":"add","description":"Add <two> numbers.","parameters":{`)
}

func TestWhatEachDatasetTypeUses(t *testing.T) {
	const sftRow = `{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]}`
	for _, c := range []struct{ overrides, data, want string }{
		{"dataset_type=sft", sftRow, "add"},
		{"dataset_type=midtrain", `{"text": "Once"}`, ""},
		{"dataset_type=distill teacher.path=a/c teacher.agentic=false", rows(`"rewards": ["absent"]`), ""},
		{"dataset_type=distill teacher.path=a/c teacher.agentic=true", rows(`"rewards": ["absent"]`), "add"},
	} {
		h := open(t, load(t, files{"tools.py": header + addTool, "rewards.py": "def (", "train.jsonl": c.data}, strings.Fields(c.overrides)...))
		result := start(t, h, 0).Score(t.Context(), reply("7"))
		if got := offered(t, h, 0); got != c.want || fmt.Sprint(result) != "{map[] 0 []}" {
			t.Errorf("%s offers %q and scores %v", c.overrides, got, result)
		}
	}
}

func TestMissingSecretsAreNamed(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "")
	t.Setenv("LLM_JUDGE_API_KEY", "")
	h, err := try(t, load(t, files{".env": "GIVEN=1\nSHOP_API_KEY=shop_xxx", "rewards.py": header + `import os
os.environ["MADE_HERE"] = "1"
# os.environ["IN_A_COMMENT"]
@reward
async def judged(args: RewardArgs, messages: list) -> float:
    print(args.secrets["BUCKET"], args.secrets["GIVEN"], os.environ["MADE_HERE"], os.environ.get("OPTIONAL"))
    print(os.environ.get("SHOP_API_KEY"), os.getenv("OTHER_API_KEY", "default"), args.secrets["BUCKET"])
    return await llm_judge("Good?")
`}), true)
	must(t, err)
	want := []string{
		"rewards.py:7: the code reads BUCKET, which is not set: put BUCKET=... in .env",
		"rewards.py:8: the code reads SHOP_API_KEY, which holds a placeholder: put the real value in .env",
		"rewards.py:9: llm_judge reads OPENAI_API_KEY, which is not set: put OPENAI_API_KEY=... in .env",
	}
	if !slices.Equal(h.Notices(), want) {
		t.Errorf("got notices %q", h.Notices())
	}
}

func TestDotEnv(t *testing.T) {
	t.Setenv("F", "env")
	t.Setenv("MY_API_KEY", "k=")
	got := open(t, load(t, files{
		".env": "\uFEFF# note\r\nA=1\r\nexport B = \"two # words\" # note\r\nC='x=y'\r\nD=\r\nG=  # to do\r\nI=#2\r\nJ = 3\r\nE=a#b # note\r\nF=file",
	})).secrets.Values
	maps.DeleteFunc(got, func(name, _ string) bool { return name != "MY_API_KEY" && secretName.MatchString(name) })
	want := map[string]string{"A": "1", "B": "two # words", "C": "x=y", "D": "", "E": "a#b", "F": "env", "MY_API_KEY": "k="}
	maps.Copy(want, map[string]string{"G": "", "I": "#2", "J": "3"})
	if !maps.Equal(got, want) {
		t.Errorf("got the names %v, want %v", slices.Sorted(maps.Keys(got)), want)
	}
}

func BenchmarkCheck100000Rows(b *testing.B) {
	p := load(b, files{"tools.py": header + addTool, "train.jsonl": strings.Repeat(rows(`"tools": ["add"]`)+"\n", 100_000)})
	for b.Loop() {
		h, err := try(b, p, true)
		must(b, err)
		for row, err := range p.Rows() {
			must(b, err)
			if h.Tools(row) == nil {
				b.Fatal("a row has no tools")
			}
		}
	}
}
