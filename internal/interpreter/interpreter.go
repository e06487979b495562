package interpreter

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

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
type Interpreter struct {
	process   *process
	functions []Function
	renamer   *strings.Replacer
	begun     map[int]bool
	lastID    int
}

// Start starts an interpreter in box, which stays the caller's to close. ctx limits only the start.
func Start(ctx context.Context, box *sandbox.Box, functions []Function, seed uint64) (*Interpreter, error) {
	mark := rand.Text()
	p, err := startProcess(box, mark)
	if err != nil {
		return nil, fmt.Errorf("the interpreter did not start: %w", err)
	}
	defer context.AfterFunc(ctx, func() { p.kill(context.Cause(ctx)) })()
	i := &Interpreter{process: p, functions: append([]Function{}, functions...), begun: map[int]bool{}}
	if err := i.greet(mark, seed); err != nil {
		if err = p.end(err); ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		complaint := strings.TrimSpace(p.output.rest())
		return nil, fmt.Errorf("%s did not start in the sandbox, where it must be Python 3.9 or later: %w: %.300q",
			box.Python(), err, complaint[strings.LastIndexByte(complaint, '\n')+1:])
	}
	return i, nil
}

func (i *Interpreter) greet(mark string, seed uint64) error {
	err := i.process.send(setup{
		Functions: i.functions, Seed: seed, Mark: mark, Loop: loopSource,
		ArgumentLimit: maxArgumentBytes, ErrorLimit: maxErrorBytes,
	})
	var m message
	for err == nil && m.Kind != kindReady {
		// A wrapper script or sitecustomize may speak first.
		if m, err = i.process.receive(); errors.Is(err, errNoise) && i.process.lines.Err() == nil {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	i.renamer = newRenamer(m.Places)
	_, err = i.process.printed()
	return err
}

// Run runs a cell. An error means that the interpreter has ended, and says why; the Result then has what
// was printed before. If ctx ended it, the error is context.Cause(ctx).
func (i *Interpreter) Run(ctx context.Context, code string, h Host) (Result, error) {
	p := i.process
	defer context.AfterFunc(ctx, func() { p.kill(context.Cause(ctx)) })()
	r, err := i.run(ctx, code, h)
	if err != nil {
		err = p.end(err)
		r.Output = p.output.rest()
	}
	return Result{Output: i.presentable(r.Output), Error: i.presentable(shortError(r.Error))}, err
}

func (i *Interpreter) run(ctx context.Context, code string, h Host) (Result, error) {
	p := i.process
	if err := context.Cause(p.life); err != nil {
		return Result{}, err
	}
	if len(code) > maxCodeBytes {
		return Result{Error: fmt.Sprintf("The code has %d bytes; the limit is %d.", len(code), maxCodeBytes)}, nil
	}
	for next := any(cell{code}); ctx.Err() == nil; {
		if err := p.send(next); err != nil {
			return Result{}, err
		}
		m, err := p.receive()
		if err != nil {
			return Result{}, err
		}
		if m.Kind == kindDone && len(i.begun) == 0 {
			printed, err := p.printed()
			return Result{Output: printed, Error: m.Error}, err
		}
		if next, err = i.answer(ctx, m, h); err != nil {
			return Result{}, err
		}
	}
	return Result{}, context.Cause(ctx)
}

// answer passes on only what the program itself could have asked.
func (i *Interpreter) answer(ctx context.Context, m message, h Host) (answer, error) {
	arguments := json.RawMessage(withoutAddresses(m.Arguments))
	wellFormed := strings.HasPrefix(m.Arguments, "{") && json.Valid(arguments) &&
		slices.ContainsFunc(i.functions, func(f Function) bool { return f.Name == m.Name && f.Async == (m.Kind == kindBegin) })
	switch {
	case m.Kind == kindExhausted:
		return answer{}, errMemory
	case m.Kind == kindCall && wellFormed:
		result, err := h.Call(ctx, m.Name, arguments)
		return answerOf(0, result, err), nil
	case m.Kind == kindBegin && wellFormed:
		if len(i.begun) == maxBegun {
			return answerOf(0, nil, fmt.Errorf("at most %d calls can be awaited at once", maxBegun)), nil
		}
		i.lastID++
		i.begun[i.lastID] = true
		h.Begin(ctx, i.lastID, m.Name, arguments)
		return answer{ID: i.lastID}, nil
	case m.Kind == kindAwait && len(i.begun) > 0:
		id, result, err := h.Await(ctx)
		if !i.begun[id] {
			return answer{}, cmp.Or(context.Cause(ctx), err, fmt.Errorf("the host ended call %d, which had not begun", id))
		}
		delete(i.begun, id)
		return answerOf(id, result, err), nil
	}
	return answer{}, errNoise
}

// Close ends the process. It may be called again. To end a cell at once, end its context.
func (i *Interpreter) Close() { _ = i.process.end(errClosed) }
