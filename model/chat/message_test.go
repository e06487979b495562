package chat

import (
	"encoding/json"
	"strings"
	"testing"
)

func wantJSON(t *testing.T, m Message, want string) {
	t.Helper()
	if got, err := json.Marshal(m); string(got) != want || err != nil {
		t.Errorf("error %v\n got %s\nwant %s", err, got, want)
	}
}

func TestMessageKeepsItsJSON(t *testing.T) {
	for text, content := range map[string]string{
		`{"role":"user","content":"a\n\"é\""}`:                                   "a\n\"é\"",
		`{"z":1.0,"content":"a","role":"user","n":[1,100000000000000000000001]}`: "a",
		`{"role":"assistant","content":null,"tool_calls":[{"b":1,"a":2}]}`:       "",
		`{"role":"assistant"}`:              "",
		`{"role":"tool","content":{"a":1}}`: `{"a": 1}`,
		`{"role":"user","content":[{"type":"text","text":"a"},{"type":"thinking","thinking":"b"}]}`: "a",
	} {
		m := decode[Message](t, text)
		if m.Content != content {
			t.Errorf("%s has content %q", text, m.Content)
		}
		wantJSON(t, m, text)
	}
}

func TestPlainMessageEqualsItsLiteral(t *testing.T) {
	if m := decode[Message](t, `{"role": "user", "content": "Hi"}`); m != greeting()[0] {
		t.Errorf("got %+v", m)
	}
	wantJSON(t, Message{Role: "user"}, `{"role":"user","content":""}`)
}

func TestChangingAMessage(t *testing.T) {
	m := decode[Message](t, `{"name":"n","role":"user","content":[{"type":"text","text":"a"}]}`)
	wantJSON(t, m.MapText(strings.ToUpper), `{"name":"n","role":"user","content":[{"type":"text","text":"A"}]}`)
	wantJSON(t, greeting()[0].MapText(strings.ToUpper), `{"role":"user","content":"HI"}`)
	m.Role = "system"
	m.Content = "b"
	wantJSON(t, m, `{"name":"n","role":"system","content":"b"}`)
}

func TestBadMessagesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`"hello"`:                            "must be an object",
		`null`:                               "must be an object",
		`{"content": "a"}`:                   `"role"`,
		`{"role": "user", "content": 42}`:    "put 42 in quotes",
		`{"role": "user", "content": ["a"]}`: "part 1",
		`{"role": "user", "weight": 1e999}`:  "too large",
		`{"role": "user", "content": [{"type": "text"}]}`:                "needs a string",
		`{"role": "user", "content": [{"type": "image", "image": "x"}]}`: `"image"`,
	} {
		wantError(t, json.Unmarshal([]byte(text), new(Message)), want)
	}
}

func TestWithoutThinking(t *testing.T) {
	for content, want := range map[string]string{
		"42":                                   "42",
		"<think>\n6*7\n</think>\n\n42":         "42",
		"opened by the prompt</think>\n42":     "42",
		"<think>cut off at 42":                 "",
		"a<think>b</think>c<think>d</think> e": "ac e",
	} {
		if got := WithoutThinking(Message{Role: "assistant", Content: content}).Content; got != want {
			t.Errorf("%q became %q", content, got)
		}
	}

	m := decode[Message](t, `{"role": "assistant", "reasoning_content": "a", "reasoning": "a", "tool_calls": [],
		"content": [{"type": "thinking", "thinking": "b"}, {"type": "text", "text": "c"}]}`)
	wantJSON(t, WithoutThinking(m), `{"role":"assistant","tool_calls":[],"content":[{"type":"text","text":"c"}]}`)

	if user := (Message{Role: "user", Content: "Use <think> tags"}); WithoutThinking(user) != user {
		t.Error("a user's message changed")
	}
}
