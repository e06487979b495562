package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
)

// active reports whether a terminal acts on r instead of showing it.
func active(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}

// Escape spells out control characters, apart from newlines and tabs, and replaces invalid UTF-8.
func Escape(text string) string {
	var escaped strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if active(r) && r != '\n' && r != '\t' {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// Line escapes text into one line of at most limit characters.
func Line(text string, limit int) string {
	const ellipsis = "..."
	runes := []rune(strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(Escape(text)))
	if len(runes) <= limit {
		return string(runes)
	}
	return string(runes[:max(limit-len(ellipsis), 0)]) + ellipsis
}

// WriteJSON writes value as one line, in one call. It also escapes the control characters that JSON
// lets through, which changes nothing for a program that parses the line.
func WriteJSON(w io.Writer, value any) error {
	var raw bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	escaped := bytes.NewBuffer(make([]byte, 0, raw.Len()))
	for _, r := range raw.String() {
		if r > '~' && active(r) {
			fmt.Fprintf(escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := w.Write(escaped.Bytes())
	return err
}
