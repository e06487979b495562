package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// function is a filter, method or test, whose first argument is the value that it applies to.
type function = func(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error)

// replacementFor returns our version of something that the engine lacks or does differently from Python,
// or nil.
func replacementFor(name string) function {
	switch name {
	case filterPrefix + "tojson":
		return toJSON
	case filterPrefix + "string":
		return toString
	case filterPrefix + "list":
		return toList
	case filterPrefix + "trim":
		return trim
	case filterPrefix + "times":
		return times
	case filterPrefix + "replace", methodPrefix + "replace":
		return replace
	case filterPrefix + "join":
		return join
	case filterPrefix + "indent":
		return indent
	case methodPrefix + "items":
		return items
	case methodPrefix + "strip":
		return stripMethod(strings.TrimFunc)
	case methodPrefix + "lstrip":
		return stripMethod(strings.TrimLeftFunc)
	case methodPrefix + "rstrip":
		return stripMethod(strings.TrimRightFunc)
	case methodPrefix + "startswith":
		return affixMethod(strings.HasPrefix)
	case methodPrefix + "endswith":
		return affixMethod(strings.HasSuffix)
	case methodPrefix + "find":
		return findMethod(strings.Index)
	case methodPrefix + "rfind":
		return findMethod(strings.LastIndex)
	case methodPrefix + "split":
		return split
	case testPrefix + "iterable", testPrefix + "sequence":
		return collectionTest(true)
	case testPrefix + "not_iterable", testPrefix + "not_sequence":
		return collectionTest(false)
	}
	return nil
}

// argument returns an argument given by position or by keyword, or None.
func argument(args []jinja.Value, keywords map[string]jinja.Value, position int, keyword string) jinja.Value {
	if position < len(args) {
		return args[position]
	}
	if value, ok := keywords[keyword]; ok {
		return value
	}
	return jinja.None()
}

func toJSON(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
	if args[0].IsUndefined() {
		return jinja.Undefined(), errors.New("tojson was given something undefined")
	}
	style := requestedStyle(args, keywords)
	if err := style.check(); err != nil {
		return jinja.Undefined(), err
	}
	return jinja.NewString(style.format(args[0])), nil
}

func requestedStyle(args []jinja.Value, keywords map[string]jinja.Value) jsonStyle {
	style := defaultJSONStyle()
	style.asciiOnly = argument(args, keywords, 1, "ensure_ascii").IsTruthy()
	style.sortKeys = argument(args, keywords, 4, "sort_keys").IsTruthy()
	if indent := argument(args, keywords, 2, "indent"); !indent.IsNone() {
		style.multiline = true
		style.comma = ","
		style.indent = pythonString(indent)
		if indent.IsInt() {
			style.indent = strings.Repeat(" ", min(max(0, int(indent.AsInt())), maxSpacing+1))
		}
	}
	if separators := argument(args, keywords, 3, "separators"); separators.IsList() {
		style.comma = pythonString(separators.AsList().Get(0))
		style.colon = pythonString(separators.AsList().Get(1))
	}
	return style
}

func toString(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	return jinja.NewString(pythonString(args[0])), nil
}

func toList(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	switch value := args[0]; {
	case value.IsList():
		return jinja.NewList(slices.Clone(value.AsList().Items)), nil
	case value.IsDict():
		return stringList(value.AsDict().Keys), nil
	case value.IsString(), value.IsUndefined():
		if err := checkGrowth("a list of characters", ownSize(value), valueBytes); err != nil {
			return jinja.Undefined(), err
		}
		return stringList(strings.Split(pythonString(value), "")), nil
	}
	return jinja.Undefined(), fmt.Errorf("%s is not iterable", pythonString(args[0]))
}

func trim(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
	args[0] = jinja.NewString(pythonString(args[0]))
	return stripMethod(strings.TrimFunc)(args, keywords)
}

// items is a method of its own because the engine would find a JSON schema's "items" key first.
func items(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if !args[0].IsDict() {
		return jinja.Undefined(), fmt.Errorf("items() needs an object, not %s", pythonRepr(args[0]))
	}
	var pairs []jinja.Value
	for _, key := range args[0].AsDict().Keys {
		pairs = append(pairs, jinja.NewList([]jinja.Value{jinja.NewString(key), field(args[0], key)}))
	}
	return jinja.NewList(pairs), nil
}

func stripMethod(strip func(string, func(rune) bool) string) function {
	return func(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
		text, err := receiver(args, 1)
		unwanted := isPythonSpace
		if characters := argument(args, keywords, 1, "chars"); characters.IsString() {
			unwanted = func(r rune) bool { return strings.ContainsRune(characters.AsString(), r) }
		}
		return jinja.NewString(strip(text, unwanted)), err
	}
}

func affixMethod(has func(text, affix string) bool) function {
	return func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		text, err := receiver(args, 1)
		affixes := args[1:]
		if len(affixes) == 1 && affixes[0].IsList() {
			affixes = affixes[0].AsList().Items
		}
		found := slices.ContainsFunc(affixes, func(affix jinja.Value) bool {
			return has(text, pythonString(affix))
		})
		return jinja.NewBool(found), err
	}
}

// findMethod counts characters, as slices do, and not bytes.
func findMethod(index func(text, part string) int) function {
	return func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		text, err := receiver(args, 1)
		position := index(text, pythonString(argument(args, nil, 1, "")))
		if position > 0 {
			position = utf8.RuneCountInString(text[:position])
		}
		return jinja.NewInt(int64(position)), err
	}
}

func split(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
	text, err := receiver(args, 2)
	pieces := -1
	if limit := argument(args, keywords, 2, "maxsplit"); limit.IsInt() && limit.AsInt() >= 0 {
		pieces = int(limit.AsInt()) + 1
	}
	if separator := argument(args, keywords, 1, "sep"); separator.IsString() {
		if err := checkGrowth("split", strings.Count(text, separator.AsString()), valueBytes); err != nil {
			return jinja.Undefined(), err
		}
		return stringList(strings.SplitN(text, separator.AsString(), pieces)), err
	}
	var words []string
	for text = strings.TrimLeftFunc(text, isPythonSpace); text != ""; {
		end := strings.IndexFunc(text, isPythonSpace)
		if end < 0 || len(words)+1 == pieces {
			end = len(text)
		}
		words = append(words, text[:end])
		if err := checkGrowth("split", len(words), valueBytes); err != nil {
			return jinja.Undefined(), err
		}
		text = strings.TrimLeftFunc(text[end:], isPythonSpace)
	}
	return stringList(words), err
}

// collectionTest is "is iterable" and "is sequence", which in Jinja hold for strings, objects and even the
// undefined.
func collectionTest(want bool) function {
	return func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		value := args[0]
		is := value.IsList() || value.IsDict() || value.IsString() || value.IsUndefined()
		return jinja.NewBool(is == want), nil
	}
}

// receiver returns the string that a method with at most the given number of arguments was called on.
func receiver(args []jinja.Value, maxArguments int) (string, error) {
	if !args[0].IsString() {
		return "", fmt.Errorf("a string method was called on %s", pythonRepr(args[0]))
	}
	if len(args)-1 > maxArguments {
		return "", fmt.Errorf("a string method with %d arguments is not supported", len(args)-1)
	}
	return args[0].AsString(), nil
}

func stringList(texts []string) jinja.Value {
	values := make([]jinja.Value, len(texts))
	for i, text := range texts {
		values[i] = jinja.NewString(text)
	}
	return jinja.NewList(values)
}

func isPythonSpace(r rune) bool {
	return unicode.IsSpace(r) || (r >= 0x1c && r <= 0x1f)
}
