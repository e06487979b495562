// Package interpreter runs a model's Python, a cell at a time, in a process that lasts for an episode.
package interpreter

import (
	"context"
	"encoding/json"
	"errors"

	"lockstep/internal/sandbox"
)

// A Function is one of the host's that cells can call by its name.
type Function struct {
	Name   string  `json:"name"`
	Doc    string  `json:"doc"`
	Params []Param `json:"params"`
	Async  bool    `json:"async"` // it must be awaited, and goes to Host.Begin
}

// A Param can be given by position or by name. Without a Default it is required.
type Param struct {
	Name    string          `json:"name"`
	Default json.RawMessage `json:"default,omitempty"`
}

// A Host answers a cell's calls, on the goroutine that called Run. Arguments are a JSON object with the
// defaults filled in. A nil result is None, and an error is raised in the cell.
type Host interface {
	Call(ctx context.Context, name string, arguments json.RawMessage) (json.RawMessage, error)
	// Begin starts a call of an Async function.
	Begin(ctx context.Context, id int, name string, arguments json.RawMessage)
	// Await returns the outcome of one call that has begun. It is called only when there is one and the cell
	// can go no further by itself. Unless the interpreter ends, Run awaits every call before it returns.
	Await(ctx context.Context) (id int, result json.RawMessage, err error)
}

// A Result is what a cell printed, with the value of a trailing expression, and how it failed if it did.
type Result struct{ Output, Error string }

// An Interpreter is a Python process and its variables. It runs one cell at a time.
type Interpreter struct{}

// Start starts an interpreter in box, which stays the caller's to close. ctx limits only the start.
func Start(ctx context.Context, box *sandbox.Box, functions []Function, seed uint64) (*Interpreter, error) {
	return nil, errors.ErrUnsupported
}

// Run runs a cell. An error means that the interpreter has ended, and says why; the Result then has what
// was printed before. If ctx ended it, the error wraps context.Cause(ctx).
func (i *Interpreter) Run(ctx context.Context, code string, h Host) (Result, error) {
	return Result{}, errors.ErrUnsupported
}

// Close ends the process. It may be called again.
func (i *Interpreter) Close() {}
