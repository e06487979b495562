package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Revise returns what the model reads in place of a context that ends with a sampled turn. That is the context
// itself, except in Harmony, where an answer takes the analysis before it out, and ends in <|end|>. Tokens are
// dropped or replaced, and never encoded again.
func (f *Format) Revise(context []int32) []int32 {
	if f.harmony != nil {
		return f.harmony.revise(context)
	}
	return context
}

// Continue returns the tokens to append after Revise's, so that the next turn can be sampled: the rest of the
// sampled turn's closing, the next messages (tools' results, a user's message or none), and the generation prompt.
// history ends with the assistant's message whose tokens were sampled.
//
// Nothing before is encoded again, so earlier thinking stays in the context even where the template would drop it.
// Any stop token that ends sampled stands for the template's own, and a reply that was cut off gets that one.
// All of next stays text, even where it spells a control token.
func (f *Format) Continue(history []Message, sampled []int32, next []Message, o Options) ([]int32, error) {
	if len(history) == 0 || history[len(history)-1].Role != roleAssistant {
		return nil, errors.New("only a conversation that ends with the assistant's message can be continued")
	}
	if f.harmony != nil {
		return f.harmonyContinue(history[len(history)-1], sampled, next, o)
	}
	r := f.rendererFor(o)
	before := history[:len(history)-1]
	if !r.countsTurns {
		before = shortPrompt(history) // which makes the cost independent of the conversation's length
	}
	standIn := Message{Role: roleAssistant, Content: "reply" + strings.ToLower(f.seam)}
	messages := slices.Concat(before, []Message{standIn})
	for _, m := range next {
		messages = append(messages, f.plainMessage(m))
	}
	text, err := r.render(messages, o, true, f.now())
	if err != nil {
		return nil, err
	}
	_, rest, found := strings.Cut(text, standIn.Content)
	if !found {
		return nil, fmt.Errorf("the chat template in %s leaves out the assistant's earlier turns", r.origin)
	}
	if f.stopped(sampled) {
		return f.afterEndToken(r, rest), nil
	}
	return f.encode(rest), nil
}

// shortPrompt returns a prompt that stands for a conversation's. The system message may steer the template.
func shortPrompt(history []Message) []Message {
	question := Message{Role: roleUser, Content: "Hi"}
	if history[0].Role == roleSystem {
		return []Message{history[0], question}
	}
	return []Message{question}
}

// afterEndToken encodes what follows a reply, less the part of its closing that the model writes itself.
func (f *Format) afterEndToken(r *renderer, rest string) []int32 {
	tokens := f.encode(rest)
	closing := min(len(tokens), len(f.tokenizer.Encode(r.afterReply)))
	for i, token := range tokens[:closing] {
		if slices.Contains(f.stopTokens, token) {
			return tokens[i+1:]
		}
	}
	return f.encode(strings.TrimPrefix(rest, r.afterReply))
}
