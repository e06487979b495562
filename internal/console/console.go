package console

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"lockstep/internal/secret"
)

// Console is safe for concurrent use.
type Console struct {
	mu      sync.Mutex
	out     io.Writer
	secrets *secret.Blanker
	bar     *progressbar.ProgressBar // while one is shown
	pending []byte                   // what Write has of an unfinished line
}

// New returns a console that writes to out, usually standard error.
func New(out io.Writer) *Console { return &Console{out: out} }

// Blank hides the console's secrets in a message that is stored as well as shown.
func (c *Console) Blank(text string) string { return c.secrets.Blank(text) }

// Hiding makes the console blank secrets in its lines, and returns it. It is called before any other use.
func (c *Console) Hiding(secrets *secret.Blanker) *Console {
	c.secrets = secrets
	return c
}

// Printf writes a line, above the progress bar if there is one.
func (c *Console) Printf(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.println(fmt.Sprintf(format, args...))
}

// maxPending bounds the wait for a newline.
const maxPending = 1 << 16

// Write passes on another program's output, in whole lines.
func (c *Console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = append(c.pending, p...)
	if end := bytes.LastIndexByte(c.pending, '\n'); end >= 0 {
		c.println(string(c.pending[:end]))
		c.pending = c.pending[end+1:]
	}
	if len(c.pending) > maxPending {
		c.flush()
	}
	return len(p), nil
}

// Flush writes what Write has held back.
func (c *Console) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
}

func (c *Console) flush() {
	if len(c.pending) > 0 {
		c.println(string(c.pending))
		c.pending = nil
	}
}

func (c *Console) println(text string) {
	if c.bar != nil {
		_ = c.bar.Clear()
		defer func() { _ = c.bar.RenderBlank() }()
	}
	_, _ = fmt.Fprintln(c.out, Escape(c.secrets.Blank(text)))
}

// width returns the terminal's columns, or 0 if the output is not a terminal that can redraw a line.
func (c *Console) width() int {
	file, ok := c.out.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0
	}
	columns, _, err := term.GetSize(int(file.Fd()))
	switch {
	case err != nil:
		return 0
	case columns == 0: // a pseudo-terminal that nobody gave a size
		return 80
	}
	return columns
}
