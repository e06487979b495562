package secret

import (
	"bytes"
	"io"
	"sync"
)

// maxPending bounds the wait for a newline.
const maxPending = 1 << 16

// Writer passes text on without its secrets, in whole lines. It is safe for concurrent use, but a secret that
// another source's write interrupts is not recognised: give each source a Writer of its own.
type Writer struct {
	blanker *Blanker
	out     io.Writer

	mu      sync.Mutex
	pending []byte
}

// Writer returns a Writer to out, which must be flushed at the end.
func (b *Blanker) Writer(out io.Writer) *Writer { return &Writer{blanker: b, out: out} }

// Write never fails: losing a program's output must not end the program.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = append(w.pending, p...)
	switch end := bytes.LastIndexByte(p, '\n'); {
	case w.blanker == nil:
		w.pass(len(w.pending))
	case end >= 0:
		w.pass(len(w.pending) - len(p) + end + 1)
	case len(w.pending) > maxPending+w.blanker.longest:
		w.pass(w.safeCut())
	}
	return len(p), nil
}

// safeCut keeps back what may be the start of a secret, and cuts through none that is already whole.
func (w *Writer) safeCut() int {
	cut := len(w.pending) - w.blanker.longest
	for _, s := range w.blanker.find(string(w.pending)) {
		switch {
		case s.start >= cut || s.end <= cut:
		case s.start > 0:
			return s.start
		default: // all that is pending is secrets that overlap
			return s.end
		}
	}
	return cut
}

// Flush writes an unfinished line.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pass(len(w.pending))
}

func (w *Writer) pass(count int) {
	if count > 0 {
		_, _ = io.WriteString(w.out, w.blanker.Blank(string(w.pending[:count])))
		w.pending = append(w.pending[:0], w.pending[count:]...)
	}
}
