package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"lockstep/model/tokenizer"
)

const (
	roleSystem    = "system"
	roleUser      = "user"
	roleAssistant = "assistant"
	roleTool      = "tool"
)

// Options are the template's inputs besides the messages.
type Options struct {
	Tools    json.RawMessage // a JSON list of tool schemas; empty or null for none
	Thinking *bool           // enable_thinking; nil leaves the template's default
	Effort   string          // reasoning_effort; empty leaves the template's default
	// PlainUser keeps users' messages text, as tools' results are, even where they spell a control token.
	PlainUser bool
}

// Format is a model's tokenizer, chat template and stop tokens.
type Format struct {
	tokenizer  *tokenizer.Tokenizer
	standard   *renderer
	withTools  *renderer // the template named tool_use, or the standard one
	harmony    *harmony  // if set, it takes the templates' place
	stopTokens []int32
	seam       string    // see plain.go
	date       time.Time // what the template takes for now; zero for the clock's
}

// At returns a Format whose template always takes it to be the given time. Some templates, such as Llama 3.2's,
// write today's date into the prompt.
func (f *Format) At(date time.Time) *Format {
	fixed := *f
	fixed.date = date
	return &fixed
}

func (f *Format) now() time.Time {
	if f.date.IsZero() {
		return time.Now()
	}
	return f.date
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
// assistant's. Tools' schemas and results stay text, even where they spell a control token.
func (f *Format) Encode(messages []Message, o Options) ([]int32, error) {
	return f.encodeConversation(messages, o, len(messages) == 0 || messages[len(messages)-1].Role != roleAssistant)
}

func (f *Format) encodeConversation(messages []Message, o Options, prompt bool) ([]int32, error) {
	if f.harmony != nil {
		return f.harmonyEncode(messages, o, prompt)
	}
	text, err := f.render(messages, o, prompt, f.now())
	if err != nil {
		return nil, err
	}
	return f.encode(text), nil
}

// Check returns an error if the model cannot hold a conversation with these options: it has no usable chat
// template, or tools are offered and Calls does not know how the model writes its calls.
func (f *Format) Check(o Options) error {
	r := f.rendererFor(o)
	if r.err != nil {
		return r.err
	}
	tools, err := r.toolsets.get(o.Tools)
	if err == nil && tools.offered() && r.syntax == nil && f.harmony == nil {
		return r.unknownSyntax()
	}
	return err
}

// Document returns text as a model reads it in pretraining: after the tokenizer's opening token, if it has one,
// and before the end-of-text token. It needs no chat template.
func (f *Format) Document(text string) ([]int32, error) {
	// A chat model's eos_token ends a turn, so the tokens that our families end documents with come first.
	ends := slices.Concat(f.controlToken("<|endoftext|>"), f.controlToken("<|end_of_text|>"),
		f.controlToken(f.tokenizer.NamedTokens()["eos_token"]), f.stopTokens)
	if len(ends) == 0 {
		return nil, errors.New("the model has no end-of-text token: set eos_token in its tokenizer_config.json")
	}
	return slices.Concat(f.tokenizer.Opening(), f.tokenizer.Encode(text), ends[:1]), nil
}

// controlToken returns the control token with this spelling, or nothing.
func (f *Format) controlToken(spelling string) []int32 {
	if tokens := f.tokenizer.Encode(spelling); len(tokens) == 1 && f.tokenizer.IsControl(tokens[0]) {
		return tokens
	}
	return nil
}

// Reply returns the assistant's message for sampled tokens, without the stop token that ends them. Harmony's analysis
// becomes a think block.
func (f *Format) Reply(sampled []int32) Message {
	if f.harmony != nil {
		return f.harmony.reply(f.withoutStop(sampled))
	}
	return Message{Role: roleAssistant, Content: f.tokenizer.Decode(f.withoutStop(sampled))}
}

// Completion returns the text that was sampled after a prompt which need not be a conversation's. If it is one,
// that is Reply's content.
func (f *Format) Completion(prompt, sampled []int32) string {
	if f.harmony != nil && f.harmony.prompts(prompt) {
		return f.Reply(sampled).Content
	}
	return f.tokenizer.Decode(f.withoutStop(sampled))
}

func (f *Format) withoutStop(sampled []int32) []int32 {
	if f.stopped(sampled) {
		return sampled[:len(sampled)-1]
	}
	return sampled
}

func (f *Format) stopped(sampled []int32) bool {
	return len(sampled) > 0 && slices.Contains(f.stopTokens, sampled[len(sampled)-1])
}

func (f *Format) rendererFor(o Options) *renderer {
	if bytes.HasPrefix(bytes.TrimSpace(o.Tools), []byte("[")) {
		return f.withTools
	}
	return f.standard
}
