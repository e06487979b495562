package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// pictureKey marks a result that rnow shows to vision models as an image.
const pictureKey = "__vlm_image__"

var errPicture = errors.New("the tool returned a picture (" + pictureKey + "), and the model reads only text")

// textOf turns a tool's value into what the model reads: a string as it is, and anything else as JSON.
func textOf(value json.RawMessage) (string, error) {
	var text string
	if bytes.HasPrefix(value, []byte(`"`)) {
		err := json.Unmarshal(value, &text)
		return text, err
	}
	var fields map[string]json.RawMessage
	if bytes.Contains(value, []byte(pictureKey)) && json.Unmarshal(value, &fields) == nil && fields[pictureKey] != nil {
		return "", errPicture
	}
	return spaced(value), nil
}

// quote writes a JSON string with <, > and & as they are.
func quote(text string) json.RawMessage {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always can be
	return bytes.TrimSpace(quoted.Bytes())
}

var stringOrSeparator = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[,:]|\s+`)

// spaced lays out valid JSON as Python's json.dumps(ensure_ascii=False) does, which is what models have
// seen most. Keys keep their order, and numbers their spelling.
func spaced(value json.RawMessage) string {
	return stringOrSeparator.ReplaceAllStringFunc(string(value), func(token string) string {
		var text string
		switch {
		case token == "," || token == ":":
			return token + " "
		case json.Unmarshal([]byte(token), &text) == nil:
			return string(quote(text))
		}
		return ""
	})
}

// inASCII escapes JSON as json.dumps does by default.
func inASCII(value string) string {
	var escaped strings.Builder
	for _, r := range value {
		if r < utf8.RuneSelf-1 {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// cut keeps the first characters of a text, or all of them for a limit of 0.
func cut(text string, limit int) string {
	if limit == 0 {
		return text
	}
	for i := range text {
		if limit--; limit < 0 {
			return text[:i]
		}
	}
	return text
}

// reworded is an error with another text, in which errors.Is still finds the original.
type reworded struct {
	text     string
	original error
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.original }
