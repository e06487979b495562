package chat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// jsonStyle holds the arguments of Python's json.dumps, which is what tojson means in Transformers.
type jsonStyle struct {
	comma, colon string
	multiline    bool
	indent       string
	sortKeys     bool
	asciiOnly    bool
}

func defaultJSONStyle() jsonStyle {
	return jsonStyle{comma: ", ", colon: ": "}
}

func compactJSON(value jinja.Value) string {
	return jsonStyle{comma: ",", colon: ":"}.format(value)
}

func (s jsonStyle) format(value jinja.Value) string {
	var out strings.Builder
	s.write(&out, value, 0)
	return out.String()
}

func (s jsonStyle) write(out *strings.Builder, value jinja.Value, depth int) {
	switch {
	case value.IsString():
		s.writeString(out, value.AsString())
	case value.IsBool():
		out.WriteString(strconv.FormatBool(value.AsBool()))
	case value.IsNone(), value.IsUndefined():
		out.WriteString("null")
	case value.IsList():
		items := value.AsList().Items
		s.writeContainer(out, "[]", len(items), depth, func(i int) {
			s.write(out, items[i], depth+1)
		})
	case value.IsDict():
		keys := value.AsDict().Keys
		if s.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		s.writeContainer(out, "{}", len(keys), depth, func(i int) {
			s.writeString(out, keys[i])
			out.WriteString(s.colon)
			s.write(out, field(value, keys[i]), depth+1)
		})
	default:
		out.WriteString(formatNumber(value))
	}
}

func (s jsonStyle) writeContainer(out *strings.Builder, brackets string, n, depth int, writeItem func(int)) {
	out.WriteByte(brackets[0])
	for i := range n {
		if i > 0 {
			out.WriteString(s.comma)
		}
		s.breakLine(out, depth+1)
		writeItem(i)
	}
	if n > 0 {
		s.breakLine(out, depth)
	}
	out.WriteByte(brackets[1])
}

func (s jsonStyle) breakLine(out *strings.Builder, depth int) {
	if s.multiline {
		out.WriteByte('\n')
		for range depth {
			out.WriteString(s.indent)
		}
	}
}

func (s jsonStyle) writeString(out *strings.Builder, text string) {
	out.WriteByte('"')
	done := 0
	for i := 0; i < len(text); {
		if c := text[i]; c >= ' ' && c <= '~' && c != '"' && c != '\\' {
			i++
			continue
		}
		out.WriteString(text[done:i])
		r, size := utf8.DecodeRuneInString(text[i:])
		s.writeRune(out, r)
		i += size
		done = i
	}
	out.WriteString(text[done:])
	out.WriteByte('"')
}

func (s jsonStyle) writeRune(out *strings.Builder, r rune) {
	const escaped, escapes = "\"\\\b\f\n\r\t", `"\bfnrt`
	switch i := strings.IndexRune(escaped, r); {
	case i >= 0:
		out.WriteString(`\` + escapes[i:i+1])
	case r < ' ', s.asciiOnly && r > '~':
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	default:
		out.WriteRune(r)
	}
}
