package chat

import (
	"errors"
	"slices"
)

// Harmony rewrites history in two ways: an answer that was sampled with <|return|> is read with <|end|>, and the
// analysis that led to it is left out. harmonyEncode does so on notes, and revise on tokens, which may be sampled.

func (f *Format) harmonyEncode(messages []Message, o Options, prompt bool) ([]int32, error) {
	notes, err := f.harmonyNotes(messages, o)
	if err != nil {
		return nil, err
	}
	h, last := f.harmony, len(notes)-1
	answered := 0 // notes up to the latest answer that is history
	for i, n := range notes {
		if n.isAnswer() && (prompt || i < last) {
			answered = i + 1
		}
	}
	var tokens []int32
	for i, n := range notes {
		if i >= answered && o.thinkingOff() && opensTurn(notes, i) && !n.isAnalysis() {
			tokens = h.write(tokens, emptyAnalysis)
		}
		if i >= answered || !n.isAnalysis() {
			tokens = h.write(tokens, n)
		}
	}
	if prompt {
		return h.writePrompt(tokens, o), nil
	}
	if notes[last].isAnswer() {
		tokens[len(tokens)-1] = h.done
	}
	return tokens, nil
}

// opensTurn reports whether the sampler would be prompted for a note. The first is the system's.
func opensTurn(notes []note, i int) bool {
	if notes[i].author != roleAssistant {
		return false
	}
	before := notes[i-1]
	return before.author != roleAssistant || before.isCall() || before.isAnswer()
}

// revise is Format.Revise.
func (h *harmony) revise(context []int32) []int32 {
	notes := h.cutIntoNotes(context)
	if len(notes) == 0 {
		return context
	}
	last, stopped := h.headerOf(notes[len(notes)-1]), h.stopped(context)
	answered := last.isAnswer() || stopped && !last.isCall() && !last.isAnalysis()
	revised := make([]int32, 0, len(context))
	for _, tokens := range notes {
		if !answered || !h.headerOf(tokens).isAnalysis() {
			revised = append(revised, tokens...)
		}
	}
	if stopped {
		revised[len(revised)-1] = h.ending(last)
	}
	return revised
}

func (h *harmony) stopped(tokens []int32) bool {
	return len(tokens) > 0 && slices.Contains(h.stopTokens, tokens[len(tokens)-1])
}

// cutIntoNotes cuts before each <|start|>.
func (h *harmony) cutIntoNotes(tokens []int32) (notes [][]int32) {
	for len(tokens) > 0 {
		length := 1 + slices.Index(tokens[1:], h.start)
		if length == 0 {
			length = len(tokens)
		}
		notes, tokens = append(notes, tokens[:length]), tokens[length:]
	}
	return notes
}

// headerOf returns a note without its text. If the model ran several together, that is the last, so that an answer
// is never dropped with the analysis before it.
func (h *harmony) headerOf(tokens []int32) note {
	r := noteReader{harmony: h, skipsText: true}
	r.addTokens(tokens)
	r.endNote()
	return r.latest
}

func (f *Format) harmonyContinue(turn Message, sampled []int32, next []Message, o Options) ([]int32, error) {
	w := noteWriter{open: exchangesOf(turn.object())}
	for i := range w.open {
		w.open[i].call = note{}
	}
	for _, m := range next {
		if err := w.add(m); err != nil {
			return nil, err
		}
	}
	h := f.harmony
	var tokens []int32
	if !h.stopped(sampled) && (len(sampled) == 0 || sampled[len(sampled)-1] != h.end) {
		tokens = append(tokens, h.ending(h.headerOf(sampled)))
	}
	return h.writePrompt(h.writeAll(tokens, w.end()), o), nil
}

// harmonySupervised plays the conversation as a rollout would, so each answer ends a sequence.
func (f *Format) harmonySupervised(messages []Message, o Options) ([]Sequence, error) {
	notes, err := f.harmonyNotes(messages, o)
	if err != nil {
		return nil, err
	}
	h := f.harmony
	prompt, header := h.writePrompt(nil, o), len(h.writePrompt(nil, Options{}))
	trained := messages[0].Role != roleAssistant
	var sequences []Sequence
	var s Sequence
	for i, n := range notes {
		tokens := h.write(nil, n)
		if n.isAnalysis() && o.thinkingOff() {
			return nil, errors.New("a turn holds thinking, but thinking is off: turn that on, or remove it from the data")
		}
		if opensTurn(notes, i) {
			s.add(prompt, false)
			tokens = tokens[header:]
		}
		s.add(tokens, trained && n.author == roleAssistant)
		trained = trained || n.isCall() || n.isAnswer()
		if n.isAnswer() {
			s.Tokens[len(s.Tokens)-1] = h.done
			sequences = appendTrained(sequences, s)
			history := h.revise(s.Tokens)
			s = Sequence{history, make([]bool, len(history))}
		}
	}
	return appendTrained(sequences, s), nil
}

// appendTrained appends s up to its last trained token, if it has one.
func appendTrained(sequences []Sequence, s Sequence) []Sequence {
	for i, trained := range slices.Backward(s.Mask) {
		if trained {
			return append(sequences, Sequence{s.Tokens[:i+1], s.Mask[:i+1]})
		}
	}
	return sequences
}
