package chat

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"lockstep/internal/pyrepr"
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
		return pyrepr.String(value.AsString())
	case value.IsNumber(), value.IsCallable():
		return formatNumber(value)
	case value.IsList():
		for _, item := range value.AsList().Items {
			parts = append(parts, pythonRepr(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case value.IsDict():
		for _, key := range value.AsDict().Keys {
			parts = append(parts, pyrepr.String(key)+": "+pythonRepr(field(value, key)))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return value.String()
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
	return pyrepr.Float(value.AsFloat())
}
