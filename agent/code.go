package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	"lockstep/internal/interpreter"
	"lockstep/internal/sandbox"
)

const (
	thoughtOpen, thoughtClose = "<thought>", "</thought>"
	codeOpen, codeClose       = "<python>", "</python>"
)

// startLimit bounds the start of an interpreter, which no step is charged for.
const startLimit = 2 * time.Minute

// parseReply returns the first thought and the first code outside it. The code's closing tag may be missing.
func parseReply(reply string) (thought, code string) {
	before, rest, _ := strings.Cut(reply, thoughtOpen)
	if inside, after, closed := strings.Cut(rest, thoughtClose); closed {
		thought = strings.TrimSpace(inside)
		if !strings.Contains(before, codeOpen) {
			reply = after
		}
	}
	_, code, _ = strings.Cut(reply, codeOpen)
	code, _, _ = strings.Cut(code, codeClose)
	return thought, dedent(code)
}

// dedent drops the blank lines around code, and takes the first line's indentation from each line.
func dedent(code string) string {
	const blank = " \t\r\n"
	leading := code[:len(code)-len(strings.TrimLeft(code, blank))]
	indent := leading[strings.LastIndexAny(leading, "\r\n")+1:]
	return strings.ReplaceAll(strings.Trim(code, blank), "\n"+indent, "\n")
}

// python is an interpreter in a box of its own, or nothing yet.
type python struct {
	box         *sandbox.Box
	interpreter *interpreter.Interpreter
}

func openPython(ctx context.Context, boxes *sandbox.Provider, functions []Function, seed uint64) (p python, err error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	var declared []interpreter.Function
	for _, f := range functions {
		d := interpreter.Function{Name: f.Name, Doc: f.Doc, Async: f.Name == launchName}
		for _, param := range f.Params {
			d.Params = append(d.Params, interpreter.Param{Name: param.Name, Default: param.Default})
		}
		declared = append(declared, d)
	}
	if p.box, err = boxes.Open(ctx, nil); err != nil {
		return python{}, err
	}
	if p.interpreter, err = interpreter.Start(ctx, p.box, declared, seed); err != nil {
		_ = p.box.Close()
		return python{}, fmt.Errorf("the Python interpreter did not start: %w", err)
	}
	return p, nil
}

func (p python) close() {
	if p.box != nil {
		p.interpreter.Close()
		_ = p.box.Close() // what a box leaves behind is no reason to lose its episode
	}
}

func (t *trajectory) startPython() (err error) {
	if t.python.box != nil {
		return nil
	}
	if t.python, err = openPython(t.ctx, t.boxes, t.functions(), seedOf(t.id)); err == nil {
		return nil
	}
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	return fault{err, true}
}

func (m *move) runCell(ctx context.Context) error {
	result, err := m.python.interpreter.Run(ctx, m.Code, m)
	m.Output, m.Error, m.calls = result.Output, result.Error, 1
	if err != nil {
		m.callErrors = []string{err.Error()}
	} else if result.Error != "" {
		m.callErrors = []string{result.Error}
	}
	return err
}
