package chat

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// taggedXML is the syntax of Qwen3-Coder, with line breaks between the parts:
// <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
type taggedXML struct{}

var (
	functionOpening  = regexp.MustCompile(`^\s*<function=([^<>\s]+)>`)
	functionClosing  = regexp.MustCompile(`^\s*</function>`)
	parameterOpening = regexp.MustCompile(`^\s*<parameter=([^<>\n]+)>\n?`)
	// Values are not escaped, so a tag ends one only where the call can go on from it. The next call ends it too.
	valueEnd = regexp.MustCompile(`(\n?</parameter>)\s*(?:<parameter=|</function>)|` + callOpen + `\s*<function=`)
)

func (taggedXML) read(text string, _ bool, tools toolset) (Call, int) {
	return readTagged(text, func(body string) (Call, int) {
		opening := functionOpening.FindStringSubmatch(body)
		if opening == nil {
			return Call{Err: errors.New("the call must start with <function=NAME>")}, 0
		}
		name := opening[1]
		properties := field(field(tools.function(name), "parameters"), "properties")
		arguments, rest, err := readParameters(body[len(opening[0]):], properties)
		if err != nil {
			return Call{Name: name, Err: err}, len(body) - len(rest)
		}
		return newCall(name, arguments), len(body) - len(rest)
	})
}

// readParameters reads through </function>, and returns the text that is left.
func readParameters(text string, properties jinja.Value) (arguments jinja.Value, rest string, err error) {
	arguments = jinja.NewDict()
	for {
		if closing := functionClosing.FindString(text); closing != "" {
			return arguments, text[len(closing):], nil
		}
		opening := parameterOpening.FindStringSubmatch(text)
		if opening == nil {
			return arguments, text, errors.New("the call needs <parameter=NAME> or </function> next")
		}
		name := opening[1]
		text = text[len(opening[0]):]
		end := valueEnd.FindStringSubmatchIndex(text)
		if end == nil || end[2] < 0 {
			return arguments, text, fmt.Errorf("parameter %q lacks </parameter>, or the call lacks </function>", name)
		}
		arguments.AsDict().Set(name, typedValue(text[:end[2]], field(properties, name)))
		text = text[end[3]:]
	}
}

// typedValue reads a value that is written bare if it is a string, and otherwise as JSON or in Python's spelling.
// Text that is neither stays a string, for the tool's own check to judge.
func typedValue(text string, schema jinja.Value) jinja.Value {
	spelling := strings.Trim(text, space)
	if slices.Contains([]string{"True", "False"}, spelling) {
		spelling = strings.ToLower(spelling)
	} else if spelling == "None" {
		spelling = "null"
	}
	value, err := parseJSON([]byte(spelling))
	if err != nil || value.IsString() || (allowsType(schema, "string") && !allowsType(schema, typeNames(value)...)) {
		return jinja.NewString(text)
	}
	return value
}

func allowsType(schema jinja.Value, names ...string) bool {
	named := func(kind jinja.Value) bool { return kind.IsString() && slices.Contains(names, kind.AsString()) }
	allows := func(option jinja.Value) bool { return allowsType(option, names...) }
	return named(field(schema, "type")) || slices.ContainsFunc(listField(schema, "type"), named) ||
		slices.ContainsFunc(listField(schema, "anyOf"), allows)
}

// typeNames returns the JSON Schema types of a value that is not a string.
func typeNames(value jinja.Value) []string {
	switch {
	case value.IsNone():
		return []string{"null"}
	case value.IsBool():
		return []string{"boolean"}
	case value.IsList():
		return []string{"array"}
	case value.IsDict():
		return []string{"object"}
	case value.IsFloat():
		return []string{"number"}
	}
	return []string{"integer", "number"}
}
