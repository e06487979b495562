package worker

import (
	"cmp"
	"fmt"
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

// What a process may print, so that a print in an endless loop does not fill the disk.
const (
	printedPerCall   = 1 << 20
	maxPrintedAtOnce = 16 << 20 // what it starts with, and the most that it can save up
)

// ration passes on a process's output as far as its allowance goes, and says when that is used up.
type ration struct {
	w    io.Writer
	file string

	mu       sync.Mutex
	left     int
	dropping bool
}

func (r *ration) refill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.left, r.dropping = min(r.left+printedPerCall, maxPrintedAtOnce), false
}

func (r *ration) Write(text []byte) (int, error) {
	r.mu.Lock()
	allowed := min(len(text), r.left)
	r.left -= allowed
	runsOut := allowed < len(text) && !r.dropping
	r.dropping = r.dropping || runsOut
	r.mu.Unlock()

	if allowed > 0 {
		_, _ = r.w.Write(text[:allowed])
	}
	if runsOut {
		_, _ = fmt.Fprintf(r.w, "\n[%s prints more than %d MiB a call: the rest is left out]\n", r.file, printedPerCall>>20)
	}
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
