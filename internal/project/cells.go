package project

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxTextDepth bounds the JSON inside a string, as the reader of files bounds a row.
const maxTextDepth = 500

var errDeepText = fmt.Errorf("it is nested deeper than the limit of %d levels", maxTextDepth)

// messageList tells a cell of messages from a prompt that merely starts with a bracket.
var messageList = regexp.MustCompile(`(?s)^\s*\[\s*\{\s*["'](?:role["']\s*:|(?:content|name|tool_calls)["']\s*:.*["']role["']\s*:)`)

// decodeCells replaces the text of a table's cell with the list or object that it spells, in the fields that
// hold one.
func (p *rowParser) decodeCells(fields object) {
	for i, field := range fields {
		if !opensWith(field.value, '"') {
			continue
		}
		text := strings.TrimSpace(unquote(field.value))
		switch field.name {
		case "rewards", "tools":
			if text != "" && !strings.ContainsAny(text, "[{") {
				fields[i].value = nameList(text)
				continue
			}
		case "prompt", "question", "completion", "answer":
			if !messageList.MatchString(text) {
				continue
			}
		case "messages", "conversations", "metadata", "variables", "docker_env":
		default:
			continue
		}
		var err error
		if fields[i].value, err = embedded(text); err != nil {
			p.fail("the cell of %s must hold JSON: %w", field.name, err)
		}
	}
}

func nameList(text string) json.RawMessage {
	list, _ := json.Marshal(strings.Fields(strings.ReplaceAll(text, ",", " "))) // strings always can be
	return list
}

// embedded reads a value that is spelled as JSON or, as pandas saves it, as Python. Blank text is null.
func embedded(text string) (json.RawMessage, error) {
	if text = strings.TrimSpace(text); text == "" {
		return json.RawMessage("null"), nil
	}
	value := json.RawMessage(text)
	err := validate(value)
	if err != nil && !errors.Is(err, errDeepText) {
		if converted, ok := fromPython(text); ok && json.Valid(converted) {
			value, err = converted, validate(converted)
		}
	}
	if err != nil {
		return nil, err
	}
	return value, nil
}

// validate holds the JSON inside a string to the rules for a row.
func validate(text []byte) error {
	var s splitter
	err := s.open(text)
	for err == nil && s.decoder.StackDepth() > 0 {
		if s.decoder.StackDepth() > maxTextDepth {
			return errDeepText
		}
		_, err = s.decoder.ReadToken()
	}
	if err != nil || int(s.decoder.InputOffset()) != len(text) {
		return explainInvalid(text, err)
	}
	return nil
}

var adjacentObjects = regexp.MustCompile(`\}\s+\{`)

// fromPython respells the strings and constants in what Python's repr wrote, and adds the commas that NumPy
// leaves out between items. The result may not be valid.
func fromPython(text string) (out []byte, ok bool) {
	constants := strings.NewReplacer("True", "true", "False", "false", "None", "null")
	for {
		start := strings.IndexAny(text, `'"`)
		if start > 0 && len(out) > 0 && strings.TrimSpace(text[:start]) == "" {
			out = append(out, ',')
		}
		if start < 0 {
			return append(out, constants.Replace(text)...), true
		}
		out = append(out, constants.Replace(adjacentObjects.ReplaceAllString(text[:start], "},{"))...)
		var value []byte
		if value, text, ok = pythonString(text[start+1:], text[start]); !ok {
			return nil, false
		}
		out, _ = jsontext.AppendQuote(out, value) // it is made of whole characters
	}
}

// pythonString reads up to the closing quote.
func pythonString(text string, quote byte) (value []byte, rest string, ok bool) {
	for text != "" && text[0] != quote {
		r, _, tail, err := strconv.UnquoteChar(text, quote)
		if err != nil {
			return nil, "", false
		}
		value, text = utf8.AppendRune(value, r), tail
	}
	rest, ok = strings.CutPrefix(text, string(quote))
	return value, rest, ok
}
