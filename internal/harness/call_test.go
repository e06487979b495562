package harness

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
)

const tools = header + "import os, time\nfrom typing import Any\n" + addTool + `
@tool
def value(args: ToolArgs, code: str) -> Any:
    """Evaluate."""
    return eval(code)

@tool(timeout=0.05)
def slow() -> str:
    """Sleep."""
    time.sleep(600)
    return ""
`

func TestResultsBecomeText(t *testing.T) {
	e := start(t, open(t, load(t, files{"tools.py": tools})), 0)
	for code, want := range map[string]string{
		`'a "b"\n<é>'`:                        "a \"b\"\n<é>",
		`{'z': [1, 2.0], 'a, b': 'é: <"x">'}`: `{"z": [1, 2.0], "a, b": "é: <\"x\">"}`,
		`None`:                                "null",
		`''`:                                  "",
		`args.metadata`:                       `{"answer": 7}`,
		`['__vlm_image__']`:                   `["__vlm_image__"]`,
		`{'__vlm_image__': {'data': 'AA'}}`:   "Error: " + errPicture.Error(),
	} {
		wantCall(t, e, "value", fmt.Sprintf(`{"code": %s}`, quote(code)), want)
	}
}

func TestTheModelsMistakesAreAnsweredAndScored(t *testing.T) {
	h := open(t, load(t, files{"tools.py": tools, ".env": "PASSWORD=sesame-sesame", "train.jsonl": rows("", `"tools": ["add"]`, `"tools": []`)}))
	e := start(t, h, 0)
	wantCall(t, e, "plus", `{}`, `Error: there is no tool "plus": the tools are add, value, slow`)
	wantCall(t, e, "add", `[1]`, "Error: the arguments of add must be a JSON object")
	wantCall(t, e, "slow", ``, "Error: timed out after 50ms")
	wantCall(t, e, "value", `{"code": "{}['k']"}`, "Error: KeyError: 'k'")
	for _, code := range []string{"int(os.environ['PASSWORD'])", "os._exit(3)"} {
		if _, err := e.Call(t.Context(), "value", fmt.Appendf(nil, `{"code": %q}`, code)); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s gives the error %v", code, err)
		}
	}
	wantCall(t, e, "add", `{"a": "2"}`, "3")
	if got := e.Score(t.Context(), reply("7")); got.Total != 1 || got.Errors != nil {
		t.Errorf("got %v", got)
	}
	wantCall(t, start(t, h, 1), "value", `{"code": "1"}`, `Error: there is no tool "value": the tools are add`)
	wantCall(t, start(t, h, 2), "add", `{"a": 1}`, `Error: there is no tool "add": no tools are available`)
}

func TestResultsLoseCredentialsAndKeepSettings(t *testing.T) {
	settings := []string{
		"MAX_TOKENS=100", "TOTAL_TOKENS=10000000", "TOKENIZERS_PARALLELISM=false", "TOKENIZER=Qwen/Qwen3-8B", "KEYWORD=ice-cream",
		"SORT_KEY=timestamp", "EOS_TOKEN=<|im_end|>", "POSTGRES_PASSWORD=postgres", "SITE=example.test",
	}
	credentials := []string{"SHOP_API_KEY=sk-12345678", "SHOP_API_KEY_2=sk-12345678-2", `db_password=a"b\c-1234`}
	e := start(t, open(t, load(t, files{"tools.py": tools, ".env": strings.Join(append(settings, credentials...), "\n")},
		"rollout.mcp_url="+serveTools(t, "echo").URL)), 0)
	for _, line := range settings {
		wantCall(t, e, "value", fmt.Sprintf(`{"code": "'%s'"}`, line), line)
	}
	for _, line := range credentials {
		name, value, _ := strings.Cut(line, "=")
		wantCall(t, e, "value", fmt.Sprintf(`{"code": "os.environ['%s']"}`, name), "[secret]")
		wantCall(t, e, "echo", fmt.Sprintf(`{"a":%q}`, value), `{"a":"[secret]"}`)
	}
}

func TestAnErrorKeepsTheFolderThatASettingNames(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("HF_HOME", folder)
	e := start(t, open(t, load(t, files{"tools.py": tools})), 0)
	wantCall(t, e, "value", `{"code": "{}[os.environ['HF_HOME']]"}`, "Error: KeyError: '"+folder+"'")
}

func TestResultsAndErrorsAreCutToCharacters(t *testing.T) {
	e := start(t, open(t, load(t, files{"tools.py": tools}, "rollout.max_tool_response_chars=3")), 0)
	wantCall(t, e, "value", `{"code": "'éèêë'"}`, "éèê")
	wantCall(t, e, "value", `{"code": "'éèê'"}`, "éèê")
	wantCall(t, e, "absent", `{}`, "Error: the")
}

func TestASlowServerIsTheToolsFaultAndADeadOneIsNot(t *testing.T) {
	t.Setenv("LOCKSTEP_PYTHON", "missing")
	server := serveTools(t, "echo", "hang")
	h := open(t, load(t, files{".env": "WHERE=" + server.Listener.Addr().String()}, "rollout.mcp_url=${WHERE}"))
	e := start(t, h, 0)
	wantCall(t, e, "echo", `{"a":1}`, `{"a":1}`)
	h.project.Config.Rollout.ToolTimeout /= 30
	wantCall(t, e, "hang", `{}`, "Error: the tool hang timed out after 2s")
	if got := e.Score(t.Context(), reply("7")); got.Total != 1 {
		t.Errorf("after a timeout the score is %v", got)
	}

	must(t, server.Config.Close())
	_, err := e.Call(t.Context(), "echo", nil)
	wantText(t, err, "is unavailable")
	got := e.Score(t.Context(), reply("7"))
	wantText(t, got.Errors, "an episode of train.jsonl:1 is unscored: the MCP server at")
	if !math.IsNaN(got.Total) || !math.IsNaN(got.Values["contains"]) {
		t.Errorf("after an outage the score is %v", got)
	}
}

const sleepers = header + `import asyncio, time
@tool
def blocking(n: int) -> int:
    """Sleep."""
    time.sleep(1)
    return n

@tool
async def awaiting(n: int) -> int:
    """Sleep."""
    await asyncio.sleep(1)
    return n
`

// BenchmarkTurnOf256Episodes times a turn in which every episode calls a tool that sleeps for a second.
func BenchmarkTurnOf256Episodes(b *testing.B) {
	for kind, name := range map[string]string{"sync": "blocking", "async": "awaiting"} {
		b.Run(kind, func(b *testing.B) {
			p := load(b, files{"tools.py": sleepers})
			h := open(b, p)
			for b.Loop() {
				var turn sync.WaitGroup
				for n := range 256 {
					turn.Go(func() {
						e := h.Start(rowOf(b, p, 0))
						defer e.Close()
						if got, err := e.Call(b.Context(), name, json.RawMessage(fmt.Sprintf(`{"n": %d}`, n))); got != fmt.Sprint(n) {
							b.Errorf("episode %d got %q and the error %v", n, got, err)
						}
					})
				}
				turn.Wait()
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/turn")
		})
	}
}
