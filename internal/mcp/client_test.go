package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one containing %q", err, want)
	}
}

func wantResult(t *testing.T, c *Client, name, arguments, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if got, err := c.Call(ctx, name, json.RawMessage(arguments)); got != want || err != nil {
		t.Errorf("%s(%s) gives %q and error %v, want %q", name, arguments, got, err, want)
	}
}

func newClient(t *testing.T, written string) *Client {
	t.Helper()
	address, err := ParseAddress(written, lookup)
	must(t, err)
	c := New(address, nil)
	t.Cleanup(c.Close)
	return c
}

type echoArguments struct {
	Text string `json:"text"`
}

// newServer has a tool echo, which answers with what do makes of its text.
func newServer(do func(context.Context, string) (string, error)) *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "test"}, &sdk.ServerOptions{PageSize: 2})
	sdk.AddTool(server, &sdk.Tool{Name: "echo", Description: "Repeat <text>."},
		func(ctx context.Context, _ *sdk.CallToolRequest, in echoArguments) (*sdk.CallToolResult, any, error) {
			text, err := do(ctx, in.Text)
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}, nil, err
		})
	return server
}

func repeat(_ context.Context, text string) (string, error) { return text, nil }

func addFixed(server *sdk.Server, name string, result sdk.CallToolResult) {
	server.AddTool(&sdk.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)},
		func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) { return &result, nil })
}

func handlerAt(path, transport string, server *sdk.Server) http.Handler {
	get := func(*http.Request) *sdk.Server { return server }
	mux := http.NewServeMux()
	if transport == "sse" {
		mux.Handle(path, sdk.NewSSEHandler(get, nil))
	} else {
		mux.Handle(path, sdk.NewStreamableHTTPHandler(get, &sdk.StreamableHTTPOptions{Stateless: transport == "stateless"}))
	}
	return mux
}

func serve(t *testing.T, handler http.Handler) *httptest.Server {
	listening := httptest.NewServer(handler)
	t.Cleanup(func() { stop(listening) })
	return listening
}

func stop(listening *httptest.Server) {
	_ = listening.Config.Close()
	listening.Close()
}

func eachTransport(t *testing.T, test func(t *testing.T, transport string)) {
	for _, transport := range []string{"streamable", "stateless", "sse"} {
		t.Run(transport, func(t *testing.T) { test(t, transport) })
	}
}

func TestFindsTheEndpoint(t *testing.T) {
	for _, c := range []struct{ transport, served, written string }{
		{"streamable", "/mcp", ""},
		{"streamable", "/mcp", "/mcp"},
		{"streamable", "/mcp/", "/mcp"},
		{"streamable", "/{$}", ""},
		{"streamable", "/{$}", "/mcp"},
		{"streamable", "/v1/mcp", "/v1/"},
		{"sse", "/sse", ""},
		{"sse", "/sse", "/sse"},
		{"sse", "/events", "/events"},
	} {
		listening := serve(t, handlerAt(c.served, c.transport, newServer(repeat)))
		wantResult(t, newClient(t, listening.Listener.Addr().String()+c.written), "echo", fmt.Sprintf(`{"text": "%v"}`, c), fmt.Sprint(c))
	}
}

func TestListsEveryPage(t *testing.T) {
	server := newServer(repeat)
	for i := range 4 {
		addFixed(server, fmt.Sprint("tool", i), sdk.CallToolResult{})
	}
	tools, err := newClient(t, serve(t, handlerAt("/mcp", "streamable", server)).URL).Tools(t.Context())
	must(t, err)
	const want = `{echo Repeat <text>. {"additionalProperties":false,"properties":{"text":{"type":"string"}},"required":["text"],"type":"object"}}`
	if len(tools) != 5 || fmt.Sprintf("%s", tools[0]) != want || tools[4].Name != "tool3" {
		t.Errorf("got %s", tools)
	}
}

func TestContentThatIsNotTextIsNamed(t *testing.T) {
	server := newServer(repeat)
	addFixed(server, "structured", sdk.CallToolResult{StructuredContent: map[string]any{"tag": "<a>"}})
	addFixed(server, "mixed", sdk.CallToolResult{Content: []sdk.Content{
		&sdk.TextContent{Text: "page"},
		&sdk.ImageContent{MIMEType: "image/png", Data: []byte("abc")},
		&sdk.AudioContent{MIMEType: "audio/wav", Data: []byte("a")},
		&sdk.ResourceLink{Name: "notes", URI: "file:///n"},
		&sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "file:///t", Text: "inside"}},
		&sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "file:///b", MIMEType: "application/pdf", Blob: []byte("ab")}},
	}})
	c := newClient(t, serve(t, handlerAt("/mcp", "streamable", server)).URL)
	wantResult(t, c, "structured", "", `{"tag":"<a>"}`)
	wantResult(t, c, "mixed", "{}", `page
[image, image/png, 3 bytes: not shown]
[audio, audio/wav, 1 bytes: not shown]
[link notes: file:///n]
inside
[file file:///b, application/pdf, 2 bytes: not shown]`)
}

func TestCallsOverlap(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		const calls = 32
		var arrived, done sync.WaitGroup
		arrived.Add(calls)
		server := newServer(func(_ context.Context, text string) (string, error) {
			arrived.Done()
			arrived.Wait()
			return text, nil
		})
		c := newClient(t, serve(t, handlerAt("/mcp", transport, server)).URL+"/mcp")
		for i := range calls {
			done.Go(func() { wantResult(t, c, "echo", fmt.Sprintf(`{"text": "%d"}`, i), fmt.Sprint(i)) })
		}
		done.Wait()
	})
}

func TestAToolsFailureIsNotTheServers(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		slow := errors.New("too slow")
		ctx, timeOut := context.WithCancelCause(t.Context())
		release := make(chan struct{})
		defer close(release)
		server := newServer(func(_ context.Context, text string) (string, error) {
			switch text {
			case "fail":
				return "", errors.New("no such page")
			case "hang":
				timeOut(slow)
				<-release
			}
			return text, nil
		})
		c := newClient(t, serve(t, handlerAt("/mcp", transport, server)).URL+"/mcp")
		for _, call := range [][3]string{
			{"echo", `{"text": "fail"}`, "no such page"},
			{"echo", `{"text": 1}`, "text"},
			{"absent", `{}`, "absent"},
			{"echo", `{"text": "hang"}`, "too slow"},
		} {
			_, err := c.Call(ctx, call[0], json.RawMessage(call[1]))
			wantError(t, err, call[2])
			if errors.Is(err, ErrUnavailable) {
				t.Errorf("%v is blamed on the server: %v", call, err)
			}
		}
		wantResult(t, c, "echo", `{"text": "on"}`, "on")
	})
}

func TestReconnectsAfterARestart(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		first := serve(t, handlerAt("/mcp", transport, newServer(repeat)))
		// A call that went out on a connection just as that closed may have run, so the client would not repeat it.
		first.Config.SetKeepAlivesEnabled(false)
		c := newClient(t, first.URL+"/mcp")
		wantResult(t, c, "echo", `{"text": "before"}`, "before")
		stop(first)

		var done sync.WaitGroup
		for range 8 {
			done.Go(func() { wantResult(t, c, "echo", `{"text": "after"}`, "after") })
		}
		listener, err := net.Listen("tcp", first.Listener.Addr().String())
		must(t, err)
		second := &http.Server{Handler: handlerAt("/mcp", transport, newServer(repeat))}
		go func() { _ = second.Serve(listener) }()
		done.Wait()
		must(t, second.Close())
	})
}

func TestWaitsOutARateLimit(t *testing.T) {
	var limited atomic.Int32
	handler := handlerAt("/mcp", "streamable", newServer(repeat))
	c := newClient(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if limited.Add(-1) >= 0 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		handler.ServeHTTP(w, r)
	})).URL)
	must(t, c.Await(t.Context()))
	limited.Store(2)
	wantResult(t, c, "echo", `{"text": "a"}`, "a")
}

func TestACallThatMayHaveRunIsNotRepeated(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		var runs atomic.Int32
		var listening atomic.Pointer[httptest.Server]
		listening.Store(serve(t, handlerAt("/mcp", transport, newServer(func(context.Context, string) (string, error) {
			runs.Add(1)
			listening.Load().CloseClientConnections()
			return "", nil
		}))))
		_, err := newClient(t, listening.Load().URL+"/mcp").Call(t.Context(), "echo", json.RawMessage(`{"text": ""}`))
		if !errors.Is(err, ErrUnavailable) || runs.Load() != 1 {
			t.Errorf("got error %v after %d runs", err, runs.Load())
		}
	})
}

func TestTimeSpentDiallingIsTheServersFault(t *testing.T) {
	listening := serve(t, handlerAt("/", "streamable", newServer(repeat)))
	listening.Config.SetKeepAlivesEnabled(false)
	address, err := ParseAddress(listening.URL, lookup)
	must(t, err)
	ctx, timeOut := context.WithCancel(t.Context())
	var silent atomic.Bool
	c := New(address, func(context.Context) (net.Conn, error) {
		if silent.Swap(false) {
			timeOut()
			<-t.Context().Done()
		}
		return net.Dial("tcp", listening.Listener.Addr().String())
	})
	defer c.Close()
	must(t, c.Await(ctx))
	silent.Store(true)
	if _, err := c.Call(ctx, "echo", nil); !errors.Is(err, ErrUnavailable) {
		t.Errorf("got error %v", err)
	}
}

func TestErrorsShowNoKey(t *testing.T) {
	down := serve(t, http.NotFoundHandler())
	down.Close()
	failing := func(status int) string {
		return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.String(), status) })).URL
	}
	telling := serve(t, handlerAt("/", "streamable", newServer(func(context.Context, string) (string, error) {
		return "", errors.New("the key sesame-query is spent")
	})))
	for url, want := range map[string]string{
		down.URL:                         "connection refused",
		failing(http.StatusUnauthorized): "HTTP 401 Unauthorized: check the key",
		failing(http.StatusNotFound):     "does not speak MCP",
		telling.URL:                      "the key [secret] is spent",
	} {
		c := newClient(t, strings.Replace(url, "//", "//user:sesame-password@", 1)+"/sesame-path/mcp?key=sesame-query")
		_, err := c.Tools(t.Context())
		if err == nil {
			_, err = c.Call(t.Context(), "echo", json.RawMessage(`{"text": ""}`))
		}
		wantError(t, err, want)
		if strings.Contains(fmt.Sprint(err, c.address), "sesame") {
			t.Errorf("a key shows in %v", err)
		}
	}
}
