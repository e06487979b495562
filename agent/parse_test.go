package agent

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
)

var replies = []struct{ reply, thought, code string }{
	{"<thought>a</thought>\n<python>b</python>", "a", "b"},
	{"<python>\nb\n</python><thought>a</thought><python>c</python>", "a", "b"},
	{"<thought>use <python>x</python></thought> <python>b", "use <python>x</python>", "b"},
	{"<thought>never closed <python>b</python>", "", "b"},
	{"<python>\r\n  if a:\r\n    b\r\n  c\r\n</python>", "", "if a:\r\n  b\r\nc"},
	{"<python> \n </python>", "", ""},
	{"b</python>", "", ""},
}

func TestParseReply(t *testing.T) {
	for _, c := range replies {
		if thought, code := parseReply(c.reply); thought != c.thought || code != c.code {
			t.Errorf("%q: got %q and %q", c.reply, thought, code)
		}
	}
}

func FuzzParseReply(f *testing.F) {
	for _, c := range replies {
		f.Add(c.reply)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		thought, code := parseReply(reply)
		if !strings.Contains(reply, thought) || strings.Contains(code, codeClose) || code != "" && !strings.Contains(reply, codeOpen) {
			t.Errorf("got %q and %q", thought, code)
		}
	})
}

func TestFaultyOffersAreExplained(t *testing.T) {
	call := func(context.Context, json.RawMessage) (any, error) { return nil, nil }
	one := json.RawMessage("1")
	for want, functions := range map[string][]Function{
		`named "finish"`: {{Name: "finish", Call: call}},
		`named "a-b"`:    {{Name: "a-b", Call: call}},
		`named "f"`:      {{Name: "f", Call: call}, {Name: "f", Call: call}},
		"no Call":        {{Name: "f"}},
		"not JSON":       {{Name: "f", Call: call, Params: []Param{{Name: "a", Default: json.RawMessage("None")}}}},
		"put it before":  {{Name: "f", Call: call, Params: []Param{{Name: "a", Default: one}, {Name: "b"}}}},
	} {
		if err := (Offer{Functions: functions}).check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
