package chat

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// Call is a model's request to run a tool.
type Call struct {
	ID        string
	Name      string          // may be empty if Err is set
	Arguments json.RawMessage // an object, unless Err is set
	Err       error           // why the call is malformed, in words for the model
}

// Calls returns the calls in a message from Reply, in order, and the message with the well-formed ones moved from
// its content to OpenAI's tool_calls. Malformed calls stay in the content. The ids are made from turn.
//
// Nothing inside thinking is a call, and neither is anything when o offers no tools. If Check(o) fails, its error
// comes back as a malformed call.
func (f *Format) Calls(reply Message, turn int, o Options) (Message, []Call) {
	r := f.rendererFor(o)
	tools, err := r.toolsets.get(o.Tools)
	if err == nil && !tools.offered() {
		return reply, nil
	}
	if err = f.Check(o); err != nil {
		return reply, []Call{{ID: callID(turn, 0), Err: err}}
	}
	content, calls := f.callsIn(reply, tools, o)
	var entries []jinja.Value
	for i := range calls {
		if calls[i].ID = callID(turn, i); calls[i].Err == nil {
			entries = append(entries, calls[i].entry())
		}
	}
	if len(entries) == 0 {
		return reply, calls
	}
	object := reply.object()
	object.AsDict().Set("content", jinja.NewString(strings.TrimSpace(content)))
	object.AsDict().Set("tool_calls", jinja.NewList(entries))
	return messageOf(object), calls
}

// callsIn returns a reply's calls, and its content without the well-formed ones.
func (f *Format) callsIn(reply Message, tools toolset, o Options) (string, []Call) {
	if f.harmony != nil {
		return f.harmony.findCalls(reply)
	}
	r, thinking := f.rendererFor(o), 0
	if r.opensThinking(o) {
		thinking = thinkingLength(reply.Content)
	}
	content, calls := findCalls(r.syntax, reply.Content[thinking:], tools)
	return reply.Content[:thinking] + content, calls
}

// ToolResult returns the message that answers a call.
func ToolResult(c Call, text string) Message {
	return messageOf(newObject(
		textMember("role", roleTool),
		textMember("tool_call_id", c.ID),
		textMember("name", c.Name),
		textMember("content", strings.ToValidUTF8(text, "\ufffd")),
	))
}

func callID(turn, index int) string {
	return fmt.Sprintf("call_%d_%d", turn, index)
}

// entry returns the call as an item of tool_calls.
func (c Call) entry() jinja.Value {
	function := newObject(textMember("name", c.Name), textMember("arguments", string(c.Arguments)))
	return newObject(textMember("id", c.ID), textMember("type", "function"), member{"function", function})
}

func (r *renderer) unknownSyntax() error {
	return fmt.Errorf("the chat template in %s writes tool calls in a format that is not supported: use a model"+
		" that writes them as Qwen, Qwen3-Coder or Llama 3 does, or offer no tools", r.origin)
}

// opensThinking reports whether the generation prompt leaves a think block open.
func (r *renderer) opensThinking(o Options) bool {
	o.Tools = nil
	prompt, err := r.render([]Message{{Role: roleUser, Content: "Hi"}}, o, true, time.Now())
	return err == nil && strings.HasSuffix(strings.TrimSpace(prompt), thinkOpen)
}

// thinkingLength returns the length of the think block that text starts in, which may never end.
func thinkingLength(text string) int {
	if end := strings.Index(text, thinkClose); end >= 0 {
		return end + len(thinkClose)
	}
	return len(text)
}

// findCalls returns the calls in text, and the text without the well-formed ones. It reads from left to right, so
// that a tag in a call's arguments is not taken for thinking, nor one in the thinking for a call.
func findCalls(s syntax, text string, tools toolset) (string, []Call) {
	var content []byte
	var calls []Call
	fresh := true // nothing but thinking, calls and white space came before
	for rest := text; rest != ""; {
		length := 1
		switch {
		case strings.HasPrefix(rest, thinkOpen):
			length = thinkingLength(rest)
		case strings.HasPrefix(rest, thinkClose):
			// As for WithoutThinking, all that comes before a lone closing tag was thinking.
			length, fresh = len(thinkClose), true
			if len(calls) > 0 {
				content, calls = append(content[:0], text[:len(text)-len(rest)]...), nil
			}
		default:
			call, size := s.read(rest, fresh, tools)
			if size == 0 {
				fresh = fresh && isPythonSpace(rune(rest[0]))
				break
			}
			calls, length = append(calls, call), size
			if call.Err == nil {
				rest = rest[length:]
				continue
			}
		}
		content = append(content, rest[:length]...)
		rest = rest[length:]
	}
	return string(content), calls
}
