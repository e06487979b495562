package chat

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ardanlabs/jinja"
)

// FuzzReply reads what a model may write, in each syntax of tool calls, and removes its thinking.
func FuzzReply(f *testing.F) {
	for _, reply := range []string{
		"<think>a" + tagged(addOne) + "</think>\nAdding." + tagged(`{"name": "add", "arguments": "{\"z\": 1.0}"}`),
		tagged("<function=add>\n<parameter=either>\nTrue\n</parameter>\n<parameter=a>\n[1e3]\n</parameter>\n</function>"),
		`{"name": "add", "parameters": {"a": 1}}; {"type": "function", "name"<|python_tag|>` + addOne,
		"a</think><tool_call>" + addOne + "<think>",
	} {
		f.Add(reply)
	}
	tools, err := parseToolset(withTools().Tools, nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		reply = strings.ToValidUTF8(reply, "\ufffd") // as the tokenizer leaves it
		for _, s := range []syntax{taggedJSON{}, bareJSON{}, taggedXML{}} {
			checkFoundCalls(t, s, reply, tools)
		}
		if kept := removeThinkBlocks(reply); len(kept) > len(reply) || (!strings.Contains(reply, "think>") && kept != reply) {
			t.Errorf("without thinking, %q is %q", reply, kept)
		}
	})
}

func checkFoundCalls(t *testing.T, s syntax, reply string, tools toolset) {
	content, calls := findCalls(s, reply, tools)
	wellFormed := false
	for _, call := range calls {
		if call.Err != nil {
			continue
		}
		wellFormed = true
		written := tagged(fmt.Sprintf(`{"name": %s, "arguments": %s}`, compactJSON(jinja.NewString(call.Name)), call.Arguments))
		if rest, again := findCalls(taggedJSON{}, written, tools); rest != "" || !reflect.DeepEqual(again, []Call{call}) {
			t.Errorf("%T: the call %s is read back as %s", s, call, again)
		}
	}
	if len(content) > len(reply) || wellFormed == (content == reply) {
		t.Errorf("%T: %q leaves %q and the calls %s", s, reply, content, calls)
	}
	if !strings.Contains(reply, thinkClose) {
		if _, calls := findCalls(s, thinkOpen+reply, tools); calls != nil {
			t.Errorf("%T: the thinking %q has the calls %s", s, reply, calls)
		}
	}
}

// FuzzMessage reads any JSON as a value, for which the standard decoder is the judge, and as a message.
func FuzzMessage(f *testing.F) {
	f.Add(`{"role": "user", "content": "\ud83d\ude00\ud800<\u2028", "n": [1, -0, 1.0, 1e-7, 1180591620717411303424, null, true]}`)
	f.Add(`{"role": "assistant", "content": [{"type": "thinking", "thinking": "a"}, {"type": "text", "text": "<think>b</think>c"}]}`)
	f.Add(`{"content": {"a": {}}, "role": "tool", "reasoning": "a", "role": "assistant"}`)
	f.Fuzz(func(t *testing.T, text string) {
		value, err := parseJSON([]byte(text))
		var want any
		if wantErr := json.Unmarshal([]byte(text), &want); wantErr == nil {
			if err != nil || !reflect.DeepEqual(decode[any](t, compactJSON(value)), want) {
				t.Fatalf("%q is read as %s, %v", text, compactJSON(value), err)
			}
		} else if err == nil && !json.Valid([]byte(text)) {
			t.Fatalf("%q is taken for JSON", text)
		}
		var m Message
		if m.UnmarshalJSON([]byte(text)) != nil {
			return
		}
		for _, m := range []Message{m, WithoutThinking(m)} {
			var again Message
			if written, _ := m.MarshalJSON(); again.UnmarshalJSON(written) != nil || again != m {
				t.Errorf("%+v is read back as %+v", m, again)
			}
		}
	})
}

// FuzzTemplate scans, rewrites and compiles any template. It renders the input only as text that is quoted.
func FuzzTemplate(f *testing.F) {
	for _, source := range []string{
		"{%- for m in messages if m.role is not none -%}\n  {% set n = m.content.split('\\n')[-1] | trim %}{{ n ~ \"\\u00e9\" 'b' }}\r\n{% endfor +%}",
		"{% macro f(a, b=1.5e3) %}{{ {'a': [a ** 2 // b]} | tojson(indent=2) }}{% endmacro %}{#- a\n#}{% raw %}{{ a }}{% endraw %}",
		"{% set ns = namespace(a=1) %}{% set ns.a = 2 %}{% if a in b %}{% generation %}x{% endgeneration %}{% elif c %}{% else %}{% endif %}",
	} {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		lines := 1 + strings.Count(source, "\n") + strings.Count(source, "\r")
		pieces, err := scan(source)
		if err == nil {
			_, err = rewrite(pieces)
		}
		var line int
		if err == nil {
			_, _ = compileTemplate(source) // the engine words its own errors
		} else if _, scanErr := fmt.Sscanf(err.Error(), "line %d:", &line); scanErr == nil && (line < 1 || line > lines) {
			t.Errorf("the error names no line of the template: %v", err)
		}
		checkTextSurvives(t, strings.ToValidUTF8(strings.ReplaceAll(source, "\r", ""), ""))
	})
}

// checkTextSurvives prints text from a string literal and from a raw block.
func checkTextSurvives(t *testing.T, text string) {
	sources := []string{"{{ " + strconv.Quote(text) + " }}"}
	if !strings.Contains(text, "endraw") {
		sources = append(sources, "{% raw %}"+text+"{%+ endraw %}")
	}
	for _, source := range sources {
		compiled, err := compileTemplate(source)
		if err != nil {
			t.Fatalf("%q: %v", source, err)
		}
		if got, err := compiled.render(nil, time.Time{}); got != text || err != nil {
			t.Errorf("%q prints %q, %v", source, got, err)
		}
	}
}
