package chat

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Sequence is one training example. Mask[i] says whether the assistant produces Tokens[i].
type Sequence struct {
	Tokens []int32
	Mask   []bool
}

// Supervised returns sequences that together train every assistant turn once, end token included, each after
// the generation prompt of the messages before it. Turns share a sequence as long as each prompt extends the
// tokens so far. A template that rewrites history, as Qwen3's drops earlier thinking, starts a new one.
//
// An assistant's message that opens the conversation has no prompt and is not trained. Messages after the
// assistant's last are left out. It is an error if no turn remains.
func (f *Format) Supervised(messages []Message, o Options) ([]Sequence, error) {
	r := f.rendererFor(o)
	if r.quotesArguments {
		messages = withArgumentObjects(messages)
	}
	now := time.Now()
	var sequences []Sequence
	for i, m := range messages {
		if m.Role != roleAssistant || i == 0 {
			continue
		}
		prompt, reply, err := f.encodeTurn(r, messages[:i+1], o, now)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		if len(sequences) == 0 || !hasPrefix(prompt, sequences[len(sequences)-1].Tokens) {
			sequences = append(sequences, Sequence{})
		}
		last := &sequences[len(sequences)-1]
		last.add(prompt[len(last.Tokens):], false)
		last.add(reply, true)
	}
	if len(sequences) == 0 {
		return nil, errors.New("nothing to train on: the conversation needs an assistant's message after a prompt")
	}
	return sequences, nil
}

func (s *Sequence) add(tokens []int32, trained bool) {
	s.Tokens = append(s.Tokens, tokens...)
	s.Mask = append(s.Mask, slices.Repeat([]bool{trained}, len(tokens))...)
}

// encodeTurn returns the tokens that the last message would be sampled after, and those that it consists of.
func (f *Format) encodeTurn(r *renderer, messages []Message, o Options, now time.Time) (
	prompt, reply []int32, err error,
) {
	last := len(messages) - 1
	promptText, err := r.render(messages[:last], o, true, now)
	if err != nil {
		return nil, nil, err
	}
	wholeText, err := r.render(messages, o, false, now)
	if err != nil {
		return nil, nil, err
	}
	replyText, err := continuation(promptText, wholeText, stringField(r.adapt(messages[last]), "content"))
	if err != nil {
		return nil, nil, err
	}
	prompt = f.tokenizer.Encode(promptText)
	if len(prompt) == 0 {
		return nil, nil, errors.New("the chat template gives an empty prompt")
	}
	if whole := f.tokenizer.Encode(promptText + replyText); hasPrefix(whole, prompt) {
		reply = whole[len(prompt):]
	} else {
		reply = f.tokenizer.Encode(replyText) // a sampled token cannot merge with the prompt's last
	}
	return prompt, f.throughEndToken(r, reply), nil
}

// prefilledThinking matches the think block that a generation prompt may open, or open and close.
var prefilledThinking = regexp.MustCompile(thinkOpen + `\s*(` + thinkClose + `\s*)?$`)

// continuation returns what the model must write after prompt, given the rendering of the finished turn and
// the content of its message.
func continuation(prompt, whole, content string) (string, error) {
	prefilled := prefilledThinking.FindString(prompt)
	closed := strings.Contains(prefilled, thinkClose)
	reply, ok := strings.CutPrefix(whole, prompt)
	if !ok {
		reply, ok = strings.CutPrefix(whole, strings.TrimSuffix(prompt, prefilled))
	}
	if !ok {
		return "", errors.New("the chat template's assistant turn does not start with its generation prompt")
	}
	hasThinking := strings.Contains(reply, thinkClose)
	reasoning := leadingReasoning(content)
	switch {
	case closed && (hasThinking || strings.TrimSpace(reasoning) != ""):
		return "", errors.New("it holds thinking, but thinking is off: turn that on, or remove it from the data")
	case closed, hasThinking && prefilled == "":
		return reply, nil
	case hasThinking:
		return strings.TrimPrefix(reply, prefilled), nil
	case prefilled != "":
		return reasoning + "\n" + thinkClose + "\n\n" + strings.TrimLeft(reply, "\n"), nil
	case reasoning != "":
		// DeepSeek-R1's templates drop the reasoning even of the last turn, where the model does write it.
		return thinkBlock(reasoning) + strings.TrimLeft(reply, "\n"), nil
	}
	return reply, nil
}

// throughEndToken cuts off what follows the token at which sampling would stop, such as ChatML's newline.
// If the template writes no such token, one is added, so that the model learns to stop.
func (f *Format) throughEndToken(r *renderer, reply []int32) []int32 {
	// Only the template's own closing is searched, since the message may spell out a stop token too.
	closing := max(0, len(reply)-max(1, len(f.tokenizer.Encode(r.afterReply))))
	for i := closing; i < len(reply); i++ {
		if slices.Contains(f.stopTokens, reply[i]) {
			return reply[:i+1]
		}
	}
	return append(reply, f.stopTokens[:min(1, len(f.stopTokens))]...)
}

// withArgumentObjects decodes tool calls' arguments that are JSON strings, as OpenAI writes them. A template
// that expects objects would otherwise teach the model to write its arguments inside quotes.
func withArgumentObjects(messages []Message) []Message {
	messages = slices.Clone(messages)
	for i, m := range messages {
		object := m.object()
		calls := field(object, "tool_calls")
		if !calls.IsList() {
			continue
		}
		for _, call := range calls.AsList().Items {
			if function := field(call, "function"); function.IsDict() {
				call = function
			}
			arguments, err := parseJSON([]byte(stringField(call, "arguments")))
			if err == nil && arguments.IsDict() {
				call.AsDict().Set("arguments", arguments)
			}
		}
		messages[i] = messageOf(object)
	}
	return messages
}

func hasPrefix(tokens, prefix []int32) bool {
	return len(tokens) >= len(prefix) && slices.Equal(tokens[:len(prefix)], prefix)
}
