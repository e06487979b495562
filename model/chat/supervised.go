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

// Supervised returns sequences that together train every assistant turn once, end token included, each in the
// context that it would be sampled in. After tools' results that is the turn before and Continue's tokens, as in
// a rollout. After a user's message it is what Encode gives. Turns share a sequence as long as each context
// extends the tokens so far. A template that rewrites history, as Qwen3's drops the thinking before a user's
// message, starts a new one.
//
// An assistant's message that opens the conversation has no prompt and is not trained. Messages after the
// assistant's last are left out. It is an error if no turn remains.
func (f *Format) Supervised(messages []Message, o Options) ([]Sequence, error) {
	supervised := f.templateSupervised
	if f.harmony != nil {
		supervised = f.harmonySupervised
	}
	sequences, err := supervised(messages, o)
	if err == nil && len(sequences) == 0 {
		return nil, errors.New("nothing to train on: the conversation needs an assistant's message after a prompt")
	}
	return sequences, err
}

func (f *Format) templateSupervised(messages []Message, o Options) ([]Sequence, error) {
	now := f.now()
	var sequences []Sequence
	done := 0 // messages up to the last trained turn
	for i, m := range messages {
		if m.Role != roleAssistant || i == 0 {
			continue
		}
		var err error
		if done > 0 && !slices.ContainsFunc(messages[done:i], func(m Message) bool { return m.Role != roleTool }) {
			err = f.addContinuedTurn(&sequences[len(sequences)-1], messages[:done], messages[done:i], m, o)
		} else {
			sequences, err = f.addPromptedTurn(sequences, messages[:i+1], o, now)
		}
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		done = i + 1
	}
	return sequences, nil
}

// addPromptedTurn adds the last message, after the rendering of all those before it.
func (f *Format) addPromptedTurn(sequences []Sequence, messages []Message, o Options, now time.Time) (
	[]Sequence, error,
) {
	prompt, reply, err := f.encodeTurn(messages, o, now)
	if err != nil {
		return nil, err
	}
	if len(sequences) == 0 || !hasPrefix(prompt, sequences[len(sequences)-1].Tokens) {
		sequences = append(sequences, Sequence{})
	}
	last := &sequences[len(sequences)-1]
	last.add(prompt[len(last.Tokens):], false)
	last.add(reply, true)
	return sequences, nil
}

// addContinuedTurn adds results and the turn that follows them to s, which ends with history's last turn.
func (f *Format) addContinuedTurn(s *Sequence, history, results []Message, turn Message, o Options) error {
	between, err := f.Continue(history, s.Tokens, results, o)
	if err != nil {
		return err
	}
	_, reply, err := f.encodeTurn(append(shortPrompt(history), turn), o, f.now())
	if err != nil {
		return err
	}
	s.add(between, false)
	s.add(reply, true)
	return nil
}

func (s *Sequence) add(tokens []int32, trained bool) {
	s.Tokens = append(s.Tokens, tokens...)
	s.Mask = append(s.Mask, slices.Repeat([]bool{trained}, len(tokens))...)
}

// encodeTurn returns the tokens that the last message would be sampled after, and those that it consists of.
func (f *Format) encodeTurn(messages []Message, o Options, now time.Time) (prompt, reply []int32, err error) {
	r := f.rendererFor(o)
	last := len(messages) - 1
	promptText, err := f.render(messages[:last], o, true, now)
	if err != nil {
		return nil, nil, err
	}
	wholeText, err := f.render(messages, o, false, now)
	if err != nil {
		return nil, nil, err
	}
	replyText, err := continuation(promptText, wholeText, stringField(r.adapt(messages[last]), "content"))
	if err != nil {
		return nil, nil, err
	}
	prompt = f.encode(promptText)
	if len(prompt) == 0 {
		return nil, nil, errors.New("the chat template gives an empty prompt")
	}
	if whole := f.encode(promptText + replyText); hasPrefix(whole, prompt) {
		reply = whole[len(prompt):]
	} else {
		reply = f.encode(replyText) // a sampled token cannot merge with the prompt's last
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

func hasPrefix(tokens, prefix []int32) bool {
	return len(tokens) >= len(prefix) && slices.Equal(tokens[:len(prefix)], prefix)
}
