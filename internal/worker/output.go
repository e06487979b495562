package worker

import (
	"cmp"
	"io"
	"strings"
	"sync"
)

// SharedOutput lets many goroutines write to w, which may be nil, and keeps its failure from becoming theirs.
func SharedOutput(w io.Writer) io.Writer { return &lockedWriter{w: cmp.Or(w, io.Discard)} }

type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.w.Write(text)
	return len(text), nil
}

// tail keeps the end of what a process printed, which explains an interpreter that did not start.
type tail struct {
	text []byte
}

func (t *tail) Write(text []byte) (int, error) {
	const kept = 400
	t.text = append(t.text, text[max(0, len(text)-kept):]...)
	t.text = t.text[max(0, len(t.text)-kept):]
	return len(text), nil
}

func (t *tail) String() string {
	return strings.TrimSpace(string(t.text))
}
