package project

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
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
