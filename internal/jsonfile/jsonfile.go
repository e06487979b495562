package jsonfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxSize      = 64 << 20 // about twice the largest tokenizer of a published model
	maxSmallSize = 1 << 20
)

// Read decodes the file into each of the targets. The file is UTF-8, or UTF-16 with a byte order mark.
func Read(path string, targets ...any) error { return read(path, maxSize, targets) }

// ReadSmall is Read with a lower limit, for a file that is decoded into maps, which take many times its size.
func ReadSmall(path string, targets ...any) error { return read(path, maxSmallSize, targets) }

func read(path string, limit int64, targets []any) error {
	text, err := ReadText(path, limit)
	if err != nil {
		return err
	}
	for _, target := range targets {
		if err := json.Unmarshal(text, target); err != nil {
			return describe(path, text, err)
		}
	}
	return nil
}

// ReadLarge is Read for a file of megabytes, where start-up time counts. Keys must have the target's case.
func ReadLarge(path string, target any) error {
	text, err := ReadText(path, maxSize)
	if err != nil {
		return err
	}
	if err := UnmarshalLarge(text, target); err != nil {
		return describe(path, text, err)
	}
	return nil
}

// UnmarshalLarge decodes with version 2 of Go's JSON package, which is several times faster. What that
// refuses goes to version 1, which is more lenient and gives the errors.
func UnmarshalLarge(text []byte, target any) error {
	if jsonv2.Unmarshal(text, target, jsontext.AllowDuplicateNames(true)) == nil {
		return nil
	}
	return json.Unmarshal(text, target)
}

// Encode returns value as Python's libraries lay such files out.
func Encode(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return text.Bytes(), err
}

// IsSet reports whether a decoded value is true in Python's sense: not null, false, zero or empty.
func IsSet(value any) bool {
	switch v := value.(type) {
	case []any:
		return len(v) > 0
	case map[string]any:
		return len(v) > 0
	default:
		return v != nil && v != false && v != "" && v != 0.0
	}
}

func describe(path string, text []byte, err error) error {
	line := func(offset int64) int {
		return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n"))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if syntax.Error() == "unexpected end of JSON input" {
			err = fmt.Errorf("%w; if the file was cut short, download or save it again", err)
		}
		return fmt.Errorf("%s:%d: not valid JSON: %w", path, line(max(syntax.Offset-1, 0)), err) // the offset is past the wrong byte
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := wrong.Field
		if key == "" {
			key = "the file"
		}
		return fmt.Errorf("%s:%d: %s must be %s, found %s", path, line(wrong.Offset), key, kindName(wrong.Type), wrong.Value)
	}
	return fmt.Errorf("%s: %w", path, err)
}

func kindName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}
