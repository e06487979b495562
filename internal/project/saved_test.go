package project

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// savedForms returns text as various editors and shells save it.
func savedForms(t *testing.T, text string) map[string]string {
	t.Helper()
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	forms := map[string]string{
		"clean":           text,
		"crlf":            crlf,
		"cr":              strings.ReplaceAll(text, "\n", "\r"),
		"no last newline": strings.TrimSuffix(text, "\n"),
	}
	for name, e := range map[string]encoding.Encoding{
		"bom":           unicode.UTF8BOM,
		"utf-16le":      unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"utf-16be":      unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"utf-16le bare": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"utf-16be bare": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"utf-32le":      utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"utf-32be":      utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		encoded, err := e.NewEncoder().String(crlf)
		must(t, err)
		forms[name] = encoded
	}
	return forms
}
