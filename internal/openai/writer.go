package openai

import (
	"encoding/json"
	"net/http"
)

// writer sends one reply, as a JSON document or as server-sent events.
type writer struct {
	response  http.ResponseWriter
	streaming bool   // the status has gone out
	pending   []byte // events since the last flush
	broken    bool   // the reader has left or stalled
}

func (w *writer) whole(status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.response.Header().Set("Content-Type", "application/json")
	w.response.WriteHeader(status)
	return w.write(append(body, '\n'))
}

// event queues one event. JSON has no raw line breaks, so nothing that a model writes can end it.
func (w *writer) event(value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		w.queue(string(data))
	}
	return err
}

func (w *writer) queue(data string) {
	w.pending = append(w.pending, "data: "+data+"\n\n"...)
}

func (w *writer) flush() error {
	if !w.streaming {
		w.streaming = true
		w.response.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		w.response.Header().Set("Cache-Control", "no-cache")
		w.response.Header().Set("X-Accel-Buffering", "no") // or nginx would collect the events
	}
	data := w.pending
	w.pending = w.pending[:0]
	return w.write(data)
}

// write waits for the reader. Giving up on one that has stalled is left to the server's connections.
func (w *writer) write(data []byte) error {
	_, err := w.response.Write(data)
	if err == nil && w.streaming {
		err = http.NewResponseController(w.response).Flush()
	}
	w.broken = err != nil
	return err
}

// fail is the last resort, so it has nobody to report its own errors to.
func (w *writer) fail(f *failure) {
	if w.streaming {
		_ = w.event(f.body())
		_ = w.flush()
		return
	}
	switch f.status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.response.Header().Set("Retry-After", "1")
	case http.StatusInternalServerError:
		w.response.Header().Set("X-Should-Retry", "false") // the engine would compute the same again
	}
	_ = w.whole(f.status, f.body())
}
