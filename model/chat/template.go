package chat

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

const maxMacroDepth = 200 // stops a macro that calls itself before it exhausts the stack

var replacementName = regexp.MustCompile(`\bhf_(filter|method|test)_\w+`)

// template is a compiled Jinja template with the environment that Transformers gives it.
type template struct {
	compiled      *jinja.Template
	functions     map[string]jinja.Value
	words         map[string]bool // all that its tags mention
	changesInputs bool            // it may change a list or object that it is given
}

func compileTemplate(source string) (*template, error) {
	if len(source) > maxTemplateBytes {
		return nil, overLimit(fmt.Sprintf("it is longer than %d KiB", maxTemplateBytes>>10))
	}
	pieces, err := scan(source)
	if err != nil {
		return nil, err
	}
	if err := checkShape(pieces); err != nil {
		return nil, err
	}
	rewritten, err := rewrite(pieces)
	if err != nil {
		return nil, err
	}
	t := &template{functions: map[string]jinja.Value{}, words: map[string]bool{}}
	if t.compiled, err = jinja.Compile(rewritten); err != nil {
		return nil, err
	}
	for _, p := range pieces {
		for _, word := range p.words {
			t.words[word] = true
		}
	}
	for _, name := range replacementName.FindAllString(rewritten, -1) {
		if replacement := replacementFor(name); replacement != nil {
			t.functions[name] = jinja.NewCallable(name, replacement)
			t.words[name] = true // so that a variable can take its place
		}
	}
	if t.words["range"] {
		t.functions["range"] = jinja.NewCallable("range", boundedRange)
	}
	t.changesInputs = mayChangeInputs(pieces)
	return t, nil
}

// mayChangeInputs looks for the engine's methods that change a value, and for assignments to an attribute of
// anything that is not surely a namespace.
func mayChangeInputs(pieces []piece) bool {
	changes := func(word string) bool {
		return slices.Contains([]string{"append", "insert", "pop", "update"}, strings.Trim(word, `"'`))
	}
	return slices.ContainsFunc(pieces, func(p piece) bool {
		setsAttribute := hasWords(p.words, "set") && len(p.words) > 2 && p.words[2] == "."
		return slices.ContainsFunc(p.words, changes) || (setsAttribute && !isNamespace(pieces, p.words[1]))
	})
}

// isNamespace reports whether name is bound to a namespace, and is used only for its attributes.
func isNamespace(pieces []piece, name string) bool {
	bound := false
	for _, p := range pieces {
		binds := hasWords(p.words, "set", name, "=", "namespace", "(")
		bound = bound || binds
		for i, word := range p.words {
			if word == name && !binds && !hasWords(p.words[i+1:], ".") {
				return false
			}
		}
	}
	return bound
}

// newScope returns what the template needs besides its variables, to which the caller adds those.
func (t *template) newScope(now time.Time) map[string]jinja.Value {
	scope := make(map[string]jinja.Value, len(t.functions)+4)
	maps.Copy(scope, t.functions)
	if t.words["macro"] || t.words["call"] {
		depth := 0
		scope[enterMacro] = depthCounter(&depth, 1)
		scope[leaveMacro] = depthCounter(&depth, -1)
	}
	if t.words["strftime_now"] {
		scope["strftime_now"] = jinja.NewCallable("strftime_now",
			func(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
				date, err := strftime(now, pythonString(argument(args, keywords, 0, "format")))
				return jinja.NewString(date), err
			})
	}
	return scope
}

// render runs the template, which leaves the variables' values as they are.
func (t *template) render(variables []member, now time.Time) (text string, err error) {
	defer func() {
		// The engine panics on some wrong arguments, where Python raises.
		if failure := recover(); failure != nil {
			err = fmt.Errorf("the template failed: %v", failure)
		}
	}()
	// Large scopes and copies would take as long as the rendering, so the template gets only those that it needs.
	scope := t.newScope(now)
	work := newMeter(variables)
	scope[meterName] = jinja.NewCallable(meterName, work.filter)
	for _, variable := range variables {
		switch {
		case !t.words[variable.key]:
		case t.changesInputs:
			scope[variable.key] = deepCopy(variable.value)
		default:
			scope[variable.key] = variable.value
		}
	}
	text, err = t.compiled.RenderValues(scope)
	return text, cmp.Or(work.err, err)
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
