package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ardanlabs/jinja"
)

const (
	callOpen  = "<tool_call>"
	callClose = "</tool_call>"

	pythonTag    = "<|python_tag|>" // Llama 3 may start a call with this,
	endOfMessage = "<|eom_id|>"     // and then ends its turn with this

	space = " \t\r\n"
)

// A syntax is one way of writing tool calls.
type syntax interface {
	// read returns the call that text starts with, well-formed or not, and its length, which is 0 if there is none.
	// fresh says that no ordinary text came before.
	read(text string, fresh bool, tools toolset) (Call, int)
	// opening returns how a call of the named tool starts, or any call if name is empty. Unless argument is
	// empty, it reaches to where that argument's value comes.
	opening(name, argument string) string
}

// taggedJSON is the syntax of Hermes and Qwen: <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>
type taggedJSON struct{}

func (taggedJSON) read(text string, _ bool, _ toolset) (Call, int) {
	return readTagged(text, func(body string) (Call, int) {
		value, length, err := leadingJSON(body)
		if err != nil {
			return Call{Err: err}, 0
		}
		return callOf(value), length
	})
}

// readTagged reads a call in <tool_call> tags. readBody returns how much of the body it could make sense of. From
// there a malformed call reaches to its closing tag or to the next call, so that it hides no other.
func readTagged(text string, readBody func(string) (Call, int)) (Call, int) {
	body, ok := strings.CutPrefix(text, callOpen)
	if !ok {
		return Call{}, 0
	}
	call, length := readBody(body)
	rest, _, _ := strings.Cut(body[length:], callOpen)
	stray, _, closed := strings.Cut(rest, callClose)
	length += len(callOpen) + len(stray)
	if closed {
		length += len(callClose)
	}
	switch {
	case call.Err != nil:
	case !closed:
		call = Call{Name: call.Name, Err: errors.New("the call lacks its closing tag")}
	case strings.Trim(stray, space) != "":
		call = Call{Name: call.Name, Err: errors.New("there is extra text between the call and its closing tag")}
	}
	return call, length
}

// bareJSON is the syntax of Llama 3, where the reply is the call: {"name": "f", "parameters": {"x": 1}}
// Several are separated by semicolons or line breaks.
type bareJSON struct{}

var (
	bareCallOpening = regexp.MustCompile(`^\{\s*"(name|parameters|type"\s*:\s*"function)"`)
	nextBareCall    = regexp.MustCompile(`[;\n]\s*\{\s*"(name|type)"|` + regexp.QuoteMeta(pythonTag))
)

func (bareJSON) read(text string, fresh bool, tools toolset) (Call, int) {
	body, tagged := strings.CutPrefix(text, pythonTag)
	if !tagged && (!fresh || text[0] != '{') {
		return Call{}, 0
	}
	value, length, err := leadingJSON(body)
	var call Call
	switch {
	case err == nil && (tagged || looksLikeCall(value, tools)):
		call = callOf(value)
	case err != nil && (tagged || bareCallOpening.MatchString(body)):
		call, length = Call{Err: err}, len(body)
		if next := nextBareCall.FindStringIndex(body); next != nil {
			length = next[0]
		}
	default:
		return Call{}, 0 // an answer in JSON
	}
	return call, len(text) - len(strings.TrimLeft(body[length:], ";"+space))
}

func looksLikeCall(value jinja.Value, tools toolset) bool {
	return !givenArguments(value).IsUndefined() || tools.function(stringField(value, "name")).IsDict()
}

// leadingJSON returns the JSON value that text starts with, and where it ends.
func leadingJSON(text string) (jinja.Value, int, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	var raw json.RawMessage
	if err := decoder.Decode(&raw); err != nil {
		return jinja.Undefined(), 0, fmt.Errorf("the call is not valid JSON: %w", err)
	}
	value, err := parseJSON(raw)
	return value, int(decoder.InputOffset()), err
}

func callOf(value jinja.Value) Call {
	name := stringField(value, "name")
	if name == "" {
		return Call{Err: errors.New(`the call must be a JSON object with the tool's "name"`)}
	}
	arguments, err := argumentObject(givenArguments(value))
	if err != nil {
		return Call{Name: name, Err: err}
	}
	return newCall(name, arguments)
}

func newCall(name string, arguments jinja.Value) Call {
	return Call{Name: name, Arguments: json.RawMessage(defaultJSONStyle().format(arguments))}
}

// givenArguments accepts either family's word, because models mix them up.
func givenArguments(call jinja.Value) jinja.Value {
	if arguments := field(call, "arguments"); !arguments.IsUndefined() {
		return arguments
	}
	return field(call, "parameters")
}

// argumentObject returns arguments that are an object, a JSON string of one, or left out.
func argumentObject(given jinja.Value) (jinja.Value, error) {
	if given.IsUndefined() || given.IsNone() || (given.IsString() && given.AsString() == "") {
		return jinja.NewDict(), nil
	}
	if given.IsString() {
		if decoded, err := parseJSON([]byte(given.AsString())); err == nil {
			given = decoded
		}
	}
	if !given.IsDict() {
		return given, errors.New("the call's arguments must be a JSON object")
	}
	return given, nil
}
