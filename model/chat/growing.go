package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// The functions here can return far more than they are given. The meter would learn that too late, so each
// works the size out first.

const (
	maxGrowth      = baseBytes // what one call may add
	maxRangeLength = 100_000   // as in Jinja's sandbox
	maxSpacing     = 64        // bytes of tojson's indent and separators
)

// checkGrowth refuses to add so many things of a size.
func checkGrowth(what string, count, size int) error {
	if size > 0 && count > maxGrowth/size {
		return overLimit(fmt.Sprintf("%s makes more than %d MiB at once", what, maxGrowth>>20))
	}
	return nil
}

func (s jsonStyle) check() error {
	if max(len(s.indent), len(s.comma), len(s.colon)) > maxSpacing {
		return overLimit(fmt.Sprintf("tojson has an indent or separator of more than %d bytes", maxSpacing))
	}
	return nil
}

// times is the operator *.
func times(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	a, b := boolAsInt(args[0]), boolAsInt(args[1])
	if a.IsInt() {
		a, b = b, a
	}
	switch {
	case a.IsInt() && b.IsInt():
		return jinja.NewInt(a.AsInt() * b.AsInt()), nil
	case a.IsFloat() && b.IsInt():
		return jinja.NewFloat(a.AsFloat() * float64(b.AsInt())), nil
	case a.IsFloat() && b.IsFloat():
		return jinja.NewFloat(a.AsFloat() * b.AsFloat()), nil
	case !b.IsInt() || (!a.IsString() && !a.IsList()):
		return jinja.Undefined(), errors.New("* needs two numbers, or a string or list and an integer")
	}
	count := int(max(0, b.AsInt()))
	if err := checkGrowth("*", count, ownSize(a)); err != nil {
		return jinja.Undefined(), err
	}
	if a.IsString() {
		return jinja.NewString(strings.Repeat(a.AsString(), count)), nil
	}
	return jinja.NewList(slices.Repeat(a.AsList().Items, count)), nil
}

func boolAsInt(value jinja.Value) jinja.Value {
	switch {
	case !value.IsBool():
		return value
	case value.AsBool():
		return jinja.NewInt(1)
	}
	return jinja.NewInt(0)
}

func replace(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
	text := pythonString(args[0])
	old, replacement := pythonString(argument(args, keywords, 1, "old")), pythonString(argument(args, keywords, 2, "new"))
	count := strings.Count(text, old)
	if limit := argument(args, keywords, 3, "count"); limit.IsInt() && limit.AsInt() >= 0 {
		count = min(count, int(limit.AsInt()))
	}
	if err := checkGrowth("replace", count, len(replacement)-len(old)); err != nil {
		return jinja.Undefined(), err
	}
	return jinja.NewString(strings.Replace(text, old, replacement, count)), nil
}

func join(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
	list, err := toList(args, nil)
	if err != nil {
		return list, err
	}
	separator := ""
	if given := argument(args, keywords, 1, "d"); !given.IsNone() {
		separator = pythonString(given)
	}
	attribute := argument(args, keywords, 2, "attribute")
	parts := make([]string, list.AsList().Len())
	for i, item := range list.AsList().Items {
		if attribute.IsString() {
			item = field(item, attribute.AsString())
		}
		parts[i] = pythonString(item)
	}
	if err := checkGrowth("join", len(parts), len(separator)); err != nil {
		return jinja.Undefined(), err
	}
	return jinja.NewString(strings.Join(parts, separator)), nil
}

func indent(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
	text := pythonString(args[0])
	unit, width := " ", 4
	if given := argument(args, keywords, 1, "width"); given.IsInt() {
		width = int(min(max(0, given.AsInt()), maxGrowth+1))
	} else if given.IsString() {
		unit, width = given.AsString(), 1
	}
	if err := checkGrowth("indent", 1+strings.Count(text, "\n"), width*len(unit)); err != nil {
		return jinja.Undefined(), err
	}
	margin := strings.Repeat(unit, width)
	blank := argument(args, keywords, 3, "blank").IsTruthy()
	var out strings.Builder
	if argument(args, keywords, 2, "first").IsTruthy() {
		out.WriteString(margin)
	}
	for {
		line, rest, more := strings.Cut(text, "\n")
		if out.WriteString(line); !more {
			return jinja.NewString(out.String()), nil
		}
		out.WriteByte('\n')
		if text = rest; blank || (text != "" && text[0] != '\n') {
			out.WriteString(margin)
		}
	}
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
