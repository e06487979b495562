package serve

import (
	"encoding/json"
	"net/http"
	"runtime/debug"
	"sync/atomic"

	"lockstep/internal/console"
)

// maxLoggedPanics keeps a client that retries without a pause from filling the log.
const maxLoggedPanics = 10

// health is whether the server can be trusted. It only ever gets worse.
type health struct {
	log     *console.Console
	trouble atomic.Pointer[string] // the first
	panics  atomic.Int64
}

// fail takes a reason that anyone may read, since the route needs no key.
func (h *health) fail(reason string) { h.trouble.CompareAndSwap(nil, &reason) }

// panicked is called where a panic is recovered, so that the stack is still that of its cause.
func (h *health) panicked(cause any) {
	h.fail("a request met a bug, which the log describes: save your work and restart the server")
	if h.panics.Add(1) <= maxLoggedPanics {
		h.log.Printf("error: a request met a bug: %v\n%s", cause, debug.Stack())
	}
}

func (h *health) ok() bool { return h.trouble.Load() == nil }

// ServeHTTP never waits for the engine, so a busy server is not taken for a dead one.
func (h *health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	status, body := http.StatusOK, map[string]string{"status": "ok"}
	if reason := h.trouble.Load(); reason != nil {
		status, body = http.StatusServiceUnavailable, map[string]string{"status": "failing", "detail": *reason}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has gone needs no answer
}
