package project

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"lockstep/internal/pyrepr"
)

// pythonStr spells valid JSON as str(json.loads(value)) does.
func pythonStr(value json.RawMessage) string {
	if opensWith(value, '"') {
		return unquote(value)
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
		out.WriteString(pyrepr.String(token))
	case json.Number:
		out.WriteString(numberRepr(token.String()))
	case bool:
		out.WriteString(map[bool]string{true: "True", false: "False"}[token])
	default:
		out.WriteString("None")
	}
}

func numberRepr(literal string) string {
	if literal == "-0" {
		return "0"
	}
	if !strings.ContainsAny(literal, ".eE") {
		return literal
	}
	x, _ := strconv.ParseFloat(literal, 64) // out of range gives an infinity, as in Python
	if math.IsInf(x, 0) {
		return strings.TrimPrefix(strings.ToLower(fmt.Sprint(x)), "+")
	}
	return pyrepr.Float(x)
}
