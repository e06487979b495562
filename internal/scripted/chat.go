package scripted

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/model/chat"
	"lockstep/model/tokenizer"
)

// The tokens after the bytes.
const (
	startOfMessage int32 = 256 + iota // its JSON follows
	startOfReply                      // sampled text follows
	endOfTurn
)

const callOpen, callClose = "<tool_call>", "</tool_call>"

// ToolCall returns the text of a call. It panics if arguments do not encode as JSON.
func ToolCall(name string, arguments any) string {
	call, err := json.Marshal(struct {
		Name      string `json:"name"`
		Arguments any    `json:"arguments"`
	}{name, arguments})
	if err != nil {
		panic(err)
	}
	return callOpen + string(call) + callClose
}

// Chat is a [grpo.Chat] whose tokens can be read back as messages.
type Chat struct{}

// Encode returns the tokens of messages, and the start of a reply.
func (Chat) Encode(messages []chat.Message, _ chat.Options) ([]int32, error) {
	var tokens []int32
	for _, m := range messages {
		text, err := m.MarshalJSON()
		if err != nil {
			return nil, err
		}
		tokens = slices.Concat(tokens, []int32{startOfMessage}, tokensOf(string(text)))
	}
	return append(tokens, startOfReply), nil
}

// Continue returns what follows a sampled turn.
func (c Chat) Continue(_ []chat.Message, _ []int32, next []chat.Message, o chat.Options) ([]int32, error) {
	return c.Encode(next, o)
}

// Reply returns the message of sampled tokens.
func (Chat) Reply(sampled []int32) chat.Message {
	return chat.Message{Role: "assistant", Content: textOf(sampled)}
}

// StopTokens returns the end of a turn.
func (Chat) StopTokens() []int32 { return []int32{endOfTurn} }

// Cut keeps so many bytes of text, in whole characters.
func (Chat) Cut(text string, tokens int) string {
	return strings.ToValidUTF8(text[:min(len(text), tokens)], "")
}

// Tokenizer returns nil, since [Model] finds stop strings itself.
func (Chat) Tokenizer() *tokenizer.Tokenizer { return nil }

// Calls returns a reply's calls, and the reply with the well-formed ones moved to OpenAI's tool_calls.
func (Chat) Calls(reply chat.Message, turn int, _ chat.Options) (chat.Message, []chat.Call) {
	var calls []chat.Call
	var moved []any
	parts := strings.Split(reply.Content, callOpen)
	content := parts[0]
	for i, part := range parts[1:] {
		text, after, _ := strings.Cut(part, callClose)
		call := chat.Call{ID: fmt.Sprintf("call_%d_%d", turn, i)}
		var written struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		}
		if json.Unmarshal([]byte(text), &written) != nil || !strings.HasPrefix(string(written.Arguments), "{") {
			call.Err = errors.New("a call needs a name and an object of arguments")
			content += callOpen + part
		} else {
			call.Name, call.Arguments = written.Name, written.Arguments
			moved = append(moved, map[string]any{"id": call.ID, "type": "function", "function": written})
			content += after
		}
		calls = append(calls, call)
	}
	if len(moved) == 0 {
		return reply, calls
	}
	object, err := json.Marshal(map[string]any{"role": reply.Role, "content": strings.TrimSpace(content), "tool_calls": moved})
	if err == nil {
		err = reply.UnmarshalJSON(object)
	}
	if err != nil {
		return reply, []chat.Call{{Err: err}}
	}
	return reply, calls
}

// decode returns the messages of a prompt, which ends with the start of a reply.
func decode(prompt []int32) ([]chat.Message, error) {
	var messages []chat.Message
	start := 0
	for end := 1; end < len(prompt); end++ {
		if prompt[end] != startOfMessage && prompt[end] != startOfReply {
			continue
		}
		m := Chat{}.Reply(prompt[start:end])
		if prompt[start] == startOfMessage {
			if err := m.UnmarshalJSON([]byte(m.Content)); err != nil {
				return nil, err
			}
		}
		messages, start = append(messages, m), end
	}
	return messages, nil
}

func tokensOf(text string) []int32 {
	tokens := make([]int32, len(text))
	for i := range tokens {
		tokens[i] = int32(text[i])
	}
	return tokens
}

func textOf(tokens []int32) string {
	var text []byte
	for _, token := range tokens {
		if token < startOfMessage {
			text = append(text, byte(token))
		}
	}
	return string(text)
}
