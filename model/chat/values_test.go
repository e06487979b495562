package chat

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

// Every opening of each text is tried, so that the standard decoder judges each way of being cut off.
func TestParseJSONAgreesWithTheStandardDecoder(t *testing.T) {
	texts := []string{strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000)}
	for _, whole := range []string{
		` {"a": [1, -2.5e1, true, false, null, {}], "a\u00e9": "\ud83d\ude00 \ud800 \n", "b": 1, "b": 2} x`,
		"[\"\xff\"]]", `{"a"}`, `{1: 2}`, `[1,]`, `[1}`, `01`, `{"a": 1,}`,
	} {
		for end := range len(whole) + 1 {
			texts = append(texts, whole[:end])
		}
	}
	for _, text := range texts {
		var want any
		wantErr := json.Unmarshal([]byte(text), &want)
		value, err := parseJSON([]byte(text))
		if (err == nil) != (wantErr == nil) || (err == nil && !reflect.DeepEqual(decode[any](t, compactJSON(value)), want)) {
			t.Errorf("%.100q: got %s and error %v, want %v and %v", text, compactJSON(value), err, want, wantErr)
		}
	}
}
