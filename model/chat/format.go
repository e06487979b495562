package chat

import (
	"encoding/json"
	"slices"
	"time"

	"lockstep/model/tokenizer"
)

const roleAssistant = "assistant"

// Options are the template's inputs besides the messages.
type Options struct {
	Tools    json.RawMessage // a JSON list of tool schemas; empty or null for none
	Thinking *bool           // enable_thinking; nil leaves the template's default
}

// Format is a model's tokenizer, chat template and stop tokens.
type Format struct {
	tokenizer  *tokenizer.Tokenizer
	standard   *renderer
	withTools  *renderer // the template named tool_use, or the standard one
	stopTokens []int32
}

// Tokenizer returns the model's tokenizer.
func (f *Format) Tokenizer() *tokenizer.Tokenizer {
	return f.tokenizer
}

// StopTokens returns the tokens that end a reply: the template's end of turn, the tokenizer's eos_token,
// and eos_token_id in generation_config.json and config.json.
func (f *Format) StopTokens() []int32 {
	return slices.Clone(f.stopTokens)
}

// Encode returns a conversation's tokens, with the generation prompt unless the last message is the
// assistant's.
func (f *Format) Encode(messages []Message, o Options) ([]int32, error) {
	prompt := len(messages) == 0 || messages[len(messages)-1].Role != roleAssistant
	text, err := f.rendererFor(o).render(messages, o, prompt, time.Now())
	if err != nil {
		return nil, err
	}
	return f.tokenizer.Encode(text), nil
}

// Reply returns the assistant's message for sampled tokens, without the stop token that ends them.
func (f *Format) Reply(sampled []int32) Message {
	if last := len(sampled) - 1; last >= 0 && slices.Contains(f.stopTokens, sampled[last]) {
		sampled = sampled[:last]
	}
	return Message{Role: roleAssistant, Content: f.tokenizer.Decode(sampled)}
}

func (f *Format) rendererFor(o Options) *renderer {
	if tools, err := o.tools(); err == nil && tools.IsList() {
		return f.withTools
	}
	return f.standard
}
