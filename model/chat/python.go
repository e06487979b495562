package chat

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// pythonString is Python's str, which is how Jinja prints a value.
func pythonString(value jinja.Value) string {
	switch {
	case value.IsString():
		return value.AsString()
	case value.IsUndefined():
		return ""
	}
	return pythonRepr(value)
}

func pythonRepr(value jinja.Value) string {
	var parts []string
	switch {
	case value.IsString():
		return stringRepr(value.AsString())
	case value.IsNumber(), value.IsCallable():
		return formatNumber(value)
	case value.IsList():
		for _, item := range value.AsList().Items {
			parts = append(parts, pythonRepr(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case value.IsDict():
		for _, key := range value.AsDict().Keys {
			parts = append(parts, stringRepr(key)+": "+pythonRepr(field(value, key)))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return value.String()
}

func stringRepr(text string) string {
	delimiter := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		delimiter = '"'
	}
	var out strings.Builder
	for _, r := range text {
		switch i := strings.IndexRune("\n\r\t", r); {
		case i >= 0:
			out.WriteString(`\` + "nrt"[i:i+1])
		case r == delimiter, r == '\\':
			out.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r <= 0xff:
			fmt.Fprintf(&out, `\x%02x`, r)
		case r <= 0xffff:
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			fmt.Fprintf(&out, `\U%08x`, r)
		}
	}
	return string(delimiter) + out.String() + string(delimiter)
}

// strftime formats one directive at a time, since Go would take digits in the format for part of a layout.
func strftime(now time.Time, format string) (string, error) {
	layouts := map[string]string{
		"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2",
		"j": "002", "A": "Monday", "a": "Mon", "H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM",
		"F": time.DateOnly, "T": time.TimeOnly, "Z": "", "z": "", "%": "%",
	}
	var out strings.Builder
	for {
		plain, rest, found := strings.Cut(format, "%")
		out.WriteString(plain)
		if !found {
			return out.String(), nil
		}
		length := min(len(rest), 1)
		if strings.HasPrefix(rest, "-") {
			length = min(len(rest), 2)
		}
		layout, known := layouts[rest[:length]]
		if !known {
			return "", fmt.Errorf("strftime_now does not support %%%s", rest[:length])
		}
		out.WriteString(now.Format(layout))
		format = rest[length:]
	}
}

// formatNumber spells a number as Python does.
func formatNumber(value jinja.Value) string {
	switch {
	case value.IsCallable():
		return value.AsCallable().Name // see bigInteger
	case value.IsInt():
		return strconv.FormatInt(value.AsInt(), 10)
	}
	float := value.AsFloat()
	if size := math.Abs(float); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(float, 'e', -1, 64)
	}
	text := strconv.FormatFloat(float, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
