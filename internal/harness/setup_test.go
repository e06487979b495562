package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"lockstep/internal/project"
	"lockstep/model/chat"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got any, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("got %v, want it to contain %q", got, want)
		}
	}
}

type files = map[string]string

const header = "from rnow.core import RewardArgs, ToolArgs, llm_judge, reward, tool\n"

// rows writes a row for each set of fields. Rows without rewards get a built-in one.
func rows(fields ...string) string {
	var lines strings.Builder
	for _, more := range fields {
		if !strings.Contains(more, `"rewards"`) {
			more = strings.TrimSuffix(`"rewards": ["contains"], `+more, ", ")
		}
		fmt.Fprintf(&lines, `{"messages": [{"role": "user", "content": "Hi"}], "metadata": {"answer": 7}, %s}`+"\n", more)
	}
	return lines.String()
}

// load makes an rl project in a new working directory, so that positions are short.
func load(t testing.TB, contents files, overrides ...string) *project.Project {
	t.Helper()
	t.Chdir(t.TempDir())
	const config = "dataset_type: rl\nmodel: {path: a/b}\ndata: {batch_size: 1}\ntrainer: {max_steps: 1}\n"
	must(t, os.WriteFile("train.jsonl", []byte(rows("")), fs.ModePerm))
	must(t, os.WriteFile("config.yml", []byte(config+contents["config.yml"]), fs.ModePerm))
	for name, content := range contents {
		if name != "config.yml" {
			must(t, os.WriteFile(name, []byte(content), fs.ModePerm))
		}
	}
	p, err := project.Load(".", project.Options{Overrides: overrides})
	must(t, err)
	return p
}

func rowOf(t testing.TB, p *project.Project, index int) *project.Row {
	t.Helper()
	row, err := p.Train.Row(index)
	must(t, err)
	return row
}

func try(t testing.TB, p *project.Project, static bool) (*Harness, error) {
	t.Helper()
	h, err := Open(t.Context(), p, Options{Static: static, Output: t.Output()})
	t.Cleanup(func() { must(t, h.Close()) })
	return h, err
}

func open(t testing.TB, p *project.Project) *Harness {
	t.Helper()
	h, err := try(t, p, false)
	must(t, err)
	return h
}

func start(t *testing.T, h *Harness, row int) *Episode {
	e := h.Start(rowOf(t, h.project, row))
	t.Cleanup(e.Close)
	return e
}

// wantCall expects what the model would read.
func wantCall(t *testing.T, e *Episode, name, arguments, want string) {
	t.Helper()
	got, err := e.Call(t.Context(), name, json.RawMessage(arguments))
	if err != nil {
		got = "Error: " + err.Error()
	}
	if got != want {
		t.Errorf("%s(%s) gives %q, want %q", name, arguments, got, want)
	}
}

func reply(text string) []chat.Message {
	return []chat.Message{{Role: "user", Content: "Hi"}, {Role: "assistant", Content: text}}
}

func offered(t *testing.T, h *Harness, row int) string {
	t.Helper()
	var schemas []struct{ Function struct{ Name string } }
	if encoded := h.Tools(rowOf(t, h.project, row)); encoded != nil {
		must(t, json.Unmarshal(encoded, &schemas))
	}
	var names []string
	for _, schema := range schemas {
		names = append(names, schema.Function.Name)
	}
	return strings.Join(names, " ")
}

// serveTools starts an MCP server whose tools return their arguments, apart from "hang".
func serveTools(t *testing.T, names ...string) *httptest.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "test"}, nil)
	for _, name := range names {
		server.AddTool(&sdk.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)},
			func(_ context.Context, call *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
				if name == "hang" {
					<-t.Context().Done()
				}
				return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: string(call.Params.Arguments)}}}, nil
			})
	}
	listening := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(listening.Close)
	return listening
}

// installEngines puts scripts ahead of any real container engine.
func installEngines(t *testing.T, script string) {
	dir := t.TempDir()
	for _, name := range []string{"docker", "podman"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), fs.ModePerm))
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}
