package chat

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// reply puts the analysis in a think block, which is where rewards and transcripts look for any model's reasoning.
func (h *harmony) reply(sampled []int32) Message {
	parts := h.read(sampled)
	m := Message{Role: roleAssistant, Content: harmonyContent(parts, parts.Calls)}
	if len(parts.Calls) > 0 {
		m.sampled = packTokens(sampled)
	}
	return m
}

func (h *harmony) read(sampled []int32) Parts {
	r := noteReader{harmony: h}
	r.addTokens(sampled)
	return r.take(true)
}

// findCalls returns the calls in a message from reply, and its content without the well-formed ones.
func (h *harmony) findCalls(reply Message) (content string, calls []Call) {
	parts := h.read(unpackTokens(reply.sampled))
	for _, written := range parts.Calls {
		calls = append(calls, written.Call)
	}
	malformed := slices.DeleteFunc(parts.Calls, func(c WrittenCall) bool { return c.Err == nil })
	return harmonyContent(parts, malformed), calls
}

func harmonyContent(parts Parts, shown []WrittenCall) string {
	texts := []string{parts.Content}
	for _, call := range shown {
		texts = append(texts, call.Text)
	}
	if parts.Reasoning == "" {
		return paragraphs(texts...)
	}
	// The tag is ordinary text to this model, and must not end the block early.
	return thinkBlock(strings.ReplaceAll(parts.Reasoning, thinkClose, `<\/think>`)) + paragraphs(texts...)
}

// packTokens returns tokens in a form that leaves a Message comparable.
func packTokens(tokens []int32) string {
	var packed []byte
	for _, token := range tokens {
		packed = binary.AppendVarint(packed, int64(token))
	}
	return string(packed)
}

func unpackTokens(packed string) (tokens []int32) {
	for rest := []byte(packed); len(rest) > 0; {
		token, size := binary.Varint(rest)
		tokens, rest = append(tokens, int32(token)), rest[size:]
	}
	return tokens
}

// harmonySplitter feeds a noteReader from a reply's text, in which it is told where the control tokens are.
type harmonySplitter struct {
	noteReader
	offersTools bool
	marks       []mark // that the text has not reached
	position    int    // in the reply's text
	spelling    int    // bytes of a control token's text that are still to come
}

type mark struct {
	token  int32
	offset int
}

func (s *harmonySplitter) split(text string, ended bool) Parts {
	for text != "" {
		length := min(s.spelling, len(text))
		if s.spelling -= length; length == 0 {
			length = s.readToMark(text)
		}
		text, s.position = text[length:], s.position+length
	}
	parts := s.take(ended)
	for i, call := range parts.Calls {
		if !s.offersTools {
			parts.Calls[i].Call = Call{Name: call.Name, Err: errors.New("no tools are offered")}
		}
	}
	return parts
}

// readToMark reads text up to the next control token and that token, and returns the length of the former.
func (s *harmonySplitter) readToMark(text string) int {
	if len(s.marks) > 0 {
		next := s.marks[0]
		spelling, from := s.tokenizer.Bytes(next.token), min(max(0, next.offset-s.position), len(text))
		if i := strings.IndexByte(text[from:], spelling[0]); i >= 0 { // a broken character's U+FFFD may come first
			s.addText(text[:from+i])
			s.addControl(next.token)
			s.marks, s.spelling = s.marks[1:], len(spelling)
			return from + i
		}
	}
	s.addText(text)
	return len(text)
}
