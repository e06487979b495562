package project

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// variables are what $name can stand for in a row's messages.
type variables map[string]json.RawMessage

// add overlays the members of one field of the row.
func (v variables) add(field string, raw json.RawMessage) error {
	if raw == nil {
		return nil
	}
	members, err := parseObject(raw)
	if err != nil {
		return fmt.Errorf("%s %w", field, err)
	}
	maps.Copy(v, members)
	return nil
}

var (
	reference   = regexp.MustCompile(`\$(?:[A-Za-z_]\w*|\{[A-Za-z_]\w*\})`)
	placeholder = regexp.MustCompile(`\$\$|` + reference.String())
)

// expand is Python's string.Template.safe_substitute, except that text which mentions none of the
// names is left alone. That keeps the $$ of LaTeX from collapsing in an ordinary prompt.
func (v variables) expand(text string) string {
	lookUp := func(match string) json.RawMessage { return v[strings.Trim(match, "${}")] }
	if !slices.ContainsFunc(reference.FindAllString(text, -1), func(m string) bool { return lookUp(m) != nil }) {
		return text
	}
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value := lookUp(match); value != nil {
			return pythonStr(value)
		}
		return match
	})
}

// pythonStr spells valid JSON as str(json.loads(value)) does.
func pythonStr(value json.RawMessage) string {
	var text string
	if value[0] == '"' && json.Unmarshal(value, &text) == nil {
		return text
	}
	var out strings.Builder
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	writeRepr(&out, decoder)
	return out.String()
}

// writeRepr writes the decoder's next value as Python's repr does.
func writeRepr(out *strings.Builder, decoder *json.Decoder) {
	token, _ := decoder.Token() // the row was validated
	switch token := token.(type) {
	case json.Delim:
		out.WriteString(token.String())
		for i := 0; decoder.More(); i++ {
			if i > 0 {
				out.WriteString(", ")
			}
			writeRepr(out, decoder)
			if token == '{' {
				out.WriteString(": ")
				writeRepr(out, decoder)
			}
		}
		closing, _ := decoder.Token()
		fmt.Fprint(out, closing)
	case string:
		out.WriteString(stringRepr(token))
	case json.Number:
		out.WriteString(numberRepr(token.String()))
	case bool:
		out.WriteString(map[bool]string{true: "True", false: "False"}[token])
	default:
		out.WriteString("None")
	}
}

func stringRepr(text string) string {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out := []rune{quote}
	for _, r := range text {
		switch {
		case r == quote || r == '\\':
			out = append(out, '\\', r)
		case unicode.IsPrint(r):
			out = append(out, r)
		case r <= 0xff && r != '\n' && r != '\r' && r != '\t':
			out = append(out, []rune(fmt.Sprintf(`\x%02x`, r))...)
		default:
			out = append(out, []rune(strings.Trim(strconv.QuoteRune(r), "'"))...)
		}
	}
	return string(append(out, quote))
}

func numberRepr(literal string) string {
	if literal == "-0" {
		return "0"
	}
	if !strings.ContainsAny(literal, ".eE") {
		return literal
	}
	x, _ := strconv.ParseFloat(literal, 64) // out of range gives an infinity, as in Python
	switch size := math.Abs(x); {
	case math.IsInf(x, 0):
		return strings.TrimPrefix(strings.ToLower(fmt.Sprint(x)), "+")
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.FormatFloat(x, 'e', -1, 64)
	case x == math.Trunc(x):
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}
