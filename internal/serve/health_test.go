package serve

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"lockstep/internal/access"
	"lockstep/internal/console"
	"lockstep/internal/fixture"
	"lockstep/kernels"
	"lockstep/kernels/cpu"
)

// routerOf serves both APIs with one handler.
func routerOf(t *testing.T, log io.Writer, api http.HandlerFunc) *router {
	gate, err := access.New(access.Options{Address: "127.0.0.1:0", Public: isPublic, ErrorBody: errorBody})
	check(t, err)
	return newRouter(gate, &health{log: console.New(log)}, newMetrics(func() stats { return stats{} }), api, api)
}

func get(t *testing.T, handler http.Handler, path string, status int, want string) string {
	t.Helper()
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
	if w.Code != status || !strings.Contains(w.Body.String(), want) {
		t.Errorf("%s: got %d %.500s, want %d and %s", path, w.Code, w.Body, status, want)
	}
	return w.Body.String()
}

func TestAPanicFailsItsRequestAndTheHealth(t *testing.T) {
	var log strings.Builder
	rt := routerOf(t, &log, func(_ http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "bug") {
			panic("the cause")
		}
	})
	get(t, rt, healthPath, http.StatusOK, `"ok"`)
	for range maxLoggedPanics {
		get(t, rt, "/api/v1/bug", http.StatusInternalServerError, `"detail"`)
		get(t, rt, "/v1/bug", http.StatusInternalServerError, `"type":"server_error"`)
	}
	get(t, rt, "/api/v1/other", http.StatusOK, "")
	get(t, rt, healthPath, http.StatusServiceUnavailable, "restart the server")
	get(t, rt, tinkerHealthPath, http.StatusServiceUnavailable, "restart the server")
	if text := log.String(); strings.Count(text, "the cause") != maxLoggedPanics || !strings.Contains(text, "health_test.go") {
		t.Errorf("the log is:\n%s", text)
	}
}

func TestAPanicBreaksOffAReplyThatHasBegun(t *testing.T) {
	server := httptest.NewServer(routerOf(t, io.Discard, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "data: half\n\n")
		_ = http.NewResponseController(w).Flush()
		panic("the cause")
	}))
	defer server.Close()
	response, err := http.Get(server.URL + "/v1/completions")
	check(t, err)
	defer func() { _ = response.Body.Close() }()
	if body, err := io.ReadAll(response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q and error %v", body, err)
	}
}

func TestNoPathOfAClientBecomesALabel(t *testing.T) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /api/v1/runs/{id}/", func(http.ResponseWriter, *http.Request) {})
	rt := routerOf(t, io.Discard, routes.ServeHTTP)
	for path, status := range map[string]int{
		"/api/v1/runs/private/": 200, "/api/v1/runs/private": 307, "/api/v1//private": 307,
		"/api/v1/private": 404, "/v1/models/private": 404, "/private": 404,
	} {
		get(t, rt, path, status, "")
	}
	if text := get(t, rt, "/metrics", http.StatusOK, `{code="200",route="GET /api/v1/runs/{id}/"} 1`); strings.Contains(text, "private") {
		t.Error(text)
	}
}

var errDevice = errors.New("the card fell off the bus")

type failingDevice struct {
	kernels.Backend
	failed atomic.Bool
}

func (d *failingDevice) Sync() error {
	if d.failed.Load() {
		return errDevice
	}
	return d.Backend.Sync()
}

func TestAFailedDeviceStopsAnIdleServer(t *testing.T) {
	backend, err := cpu.Open(cpu.Options{Threads: 1})
	check(t, err)
	device := &failingDevice{Backend: backend}
	ready, out := io.Pipe()
	o := Options{
		Model: fixture.LoadWithTokenizer(t, "qwen3").Model, State: t.TempDir(), Access: access.Options{Address: "127.0.0.1:0"},
		OpenDevice: func() (kernels.Backend, error) { return device, nil }, Out: out, Log: console.New(io.Discard),
	}
	ended := make(chan error, 1)
	go func() {
		err := Run(t.Context(), o)
		out.CloseWithError(err)
		ended <- err
	}()
	_, err = bufio.NewReader(ready).ReadString('\n')
	check(t, err)
	device.failed.Store(true)
	if err := <-ended; !errors.Is(err, errDevice) {
		t.Errorf("the server ended with %v", err)
	}
}
