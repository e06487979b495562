package chat

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"time"

	"github.com/ardanlabs/jinja"
)

// Limits that stop a faulty template before it exhausts the stack or the memory.
const (
	maxMacroDepth  = 200
	maxRangeLength = 100_000 // as in Jinja's sandbox
)

var replacementName = regexp.MustCompile(`\bhf_(filter|method|test)_\w+`)

// template is a compiled Jinja template with the environment that Transformers gives it.
type template struct {
	compiled  *jinja.Template
	functions map[string]jinja.Value
}

func compileTemplate(source string) (*template, error) {
	rewritten, err := rewrite(source)
	if err != nil {
		return nil, err
	}
	compiled, err := jinja.Compile(rewritten)
	if err != nil {
		return nil, err
	}
	t := &template{compiled, map[string]jinja.Value{"range": jinja.NewCallable("range", boundedRange)}}
	for _, name := range replacementName.FindAllString(rewritten, -1) {
		if replacement := replacementFor(name); replacement != nil {
			t.functions[name] = jinja.NewCallable(name, replacement)
		}
	}
	return t, nil
}

// render runs the template, which may change the variables' values.
func (t *template) render(variables map[string]jinja.Value, now time.Time) (text string, err error) {
	defer func() {
		// The engine panics on some wrong arguments, where Python raises.
		if failure := recover(); failure != nil {
			err = fmt.Errorf("the template failed: %v", failure)
		}
	}()
	scope := maps.Clone(t.functions)
	maps.Copy(scope, variables)
	depth := 0
	scope[enterMacro] = depthCounter(&depth, 1)
	scope[leaveMacro] = depthCounter(&depth, -1)
	scope["strftime_now"] = jinja.NewCallable("strftime_now",
		func(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
			date, err := strftime(now, pythonString(argument(args, keywords, 0, "format")))
			return jinja.NewString(date), err
		})
	return t.compiled.RenderValues(scope)
}

func depthCounter(depth *int, step int) jinja.Value {
	return jinja.NewCallable("macro", func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
		*depth += step
		if *depth > maxMacroDepth {
			return jinja.Undefined(), fmt.Errorf("macros are nested more than %d deep", maxMacroDepth)
		}
		return jinja.Undefined(), nil
	})
}

func boundedRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) == 1 {
		args = []jinja.Value{jinja.NewInt(0), args[0]}
	}
	if len(args) == 2 {
		args = append(args, jinja.NewInt(1))
	}
	if len(args) != 3 || !args[0].IsInt() || !args[1].IsInt() || !args[2].IsInt() || args[2].AsInt() == 0 {
		return jinja.Undefined(), errors.New("range takes one to three integers, and a step other than 0")
	}
	start, stop, step := args[0].AsInt(), args[1].AsInt(), args[2].AsInt()
	var numbers []jinja.Value
	for i := start; (step > 0 && i < stop) || (step < 0 && i > stop); i += step {
		if len(numbers) == maxRangeLength {
			return jinja.Undefined(), fmt.Errorf("a range is longer than %d", maxRangeLength)
		}
		numbers = append(numbers, jinja.NewInt(i))
	}
	return jinja.NewList(numbers), nil
}
