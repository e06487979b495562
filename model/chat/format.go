package chat

import (
	"encoding/json"
	"errors"

	"lockstep/model/tokenizer"
)

const roleAssistant = "assistant"

// Options are the template's inputs besides the messages.
type Options struct {
	Tools    json.RawMessage // a JSON list of tool schemas; empty or null for none
	Thinking *bool           // enable_thinking; nil leaves the template's default
}

// Sequence is one training example. Mask[i] says whether Tokens[i] is the assistant's.
type Sequence struct {
	Tokens []int32
	Mask   []bool
}

// Format is a model's tokenizer, chat template and stop tokens.
type Format struct{ tokenizer *tokenizer.Tokenizer }

var errUnfinished = errors.New("chat: templates are not implemented yet")

// Load reads a model folder.
func Load(dir string) (*Format, error) { return nil, errUnfinished }

// Tokenizer returns the model's tokenizer.
func (f *Format) Tokenizer() *tokenizer.Tokenizer { return f.tokenizer }

// StopTokens returns the tokens that end a turn.
func (f *Format) StopTokens() []int32 { return nil }

// Encode renders and tokenizes a conversation.
func (f *Format) Encode(messages []Message, o Options) ([]int32, error) { return nil, errUnfinished }

// Supervised returns the sequences that train a conversation's assistant turns.
func (f *Format) Supervised(messages []Message, o Options) ([]Sequence, error) {
	return nil, errUnfinished
}

// Reply returns the assistant's message for sampled tokens.
func (f *Format) Reply(sampled []int32) Message {
	return Message{Role: roleAssistant, Content: f.tokenizer.Decode(sampled)}
}
