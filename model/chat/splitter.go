package chat

import (
	"errors"
	"strings"

	"lockstep/model/tokenizer"
)

// Parts is what a stretch of a reply holds.
type Parts struct {
	Reasoning string
	Content   string
	Calls     []WrittenCall // the malformed ones too; none has an ID
}

// WrittenCall is a call with the text that it was read from.
type WrittenCall struct {
	Call
	Text string
}

// Splitter divides a reply into reasoning, content and calls while it is being sampled. It holds text back for as
// long as that may turn out to be markup, and the parts that it returns add up to the same however the reply is cut
// into pieces. All from the first call on is held back, so only End returns calls.
//
// It differs from Calls and WithoutThinking in one point: what precedes a lone </think> stays content, because it
// has been returned by then.
type Splitter struct {
	tokenizer *tokenizer.Tokenizer
	harmony   *harmonySplitter // if set, it does the work

	syntax   syntax // nil without tools
	tools    toolset
	held     []byte
	inCall   bool // held starts with what may be a call
	thinking bool

	reasoning, content trimmer
}

// NewSplitter returns a Splitter for one reply to a prompt. It looks for calls only if o offers tools, and Check(o)
// passes.
func (f *Format) NewSplitter(prompt []int32, o Options) *Splitter {
	s := &Splitter{tokenizer: f.tokenizer, thinking: f.endsInThinking(prompt)}
	s.reasoning.afterMarkup, s.content.afterMarkup = true, s.thinking
	r := f.rendererFor(o)
	if tools, err := r.toolsets.get(o.Tools); err == nil && tools.offered() {
		s.syntax, s.tools = r.syntax, tools
	}
	if f.harmony != nil {
		s.harmony = &harmonySplitter{noteReader: noteReader{harmony: f.harmony}, offersTools: s.tools.offered()}
	}
	return s
}

// Begin takes the tokens of a CallOpening, which the reply is made to start with.
func (s *Splitter) Begin(opening []int32) {
	if s.harmony != nil {
		s.harmony.addTokens(opening)
	} else {
		s.Add(s.tokenizer.Decode(opening)) // which is all markup
	}
}

// Mark says at which byte of the sampled text a token starts. Tokens are marked in order, before their text is
// added. Only so can Harmony's control tokens be told from text that spells them.
func (s *Splitter) Mark(token int32, offset int) {
	if s.harmony != nil && s.tokenizer.IsControl(token) {
		s.harmony.marks = append(s.harmony.marks, mark{token, offset})
	}
}

// Add takes the reply's next characters, and returns what is now certain.
func (s *Splitter) Add(text string) Parts {
	if s.harmony != nil {
		return s.harmony.split(text, false)
	}
	if s.held = append(s.held, text...); s.inCall {
		return Parts{}
	}
	return s.split(false)
}

// End takes the reply's last characters, if any, and returns all that is left.
func (s *Splitter) End(text string) Parts {
	if s.harmony != nil {
		return s.harmony.split(text, true)
	}
	s.held = append(s.held, text...)
	parts := s.split(true)
	if !s.content.afterMarkup {
		parts.Content += s.content.space
	}
	return parts
}

func (s *Splitter) split(ended bool) (parts Parts) {
	var reasoning, content strings.Builder
	rest := string(s.held)
	for rest != "" && (ended || !s.mustWait(rest)) {
		length := s.readMarkup(rest, &parts)
		switch {
		case length > 0:
			s.content.afterMarkup = true
		case s.thinking:
			s.reasoning.write(&reasoning, rest[0])
		default:
			s.content.write(&content, rest[0])
		}
		rest = rest[max(1, length):]
	}
	s.held = append(s.held[:0], rest...)
	parts.Reasoning, parts.Content = reasoning.String(), content.String()
	return parts
}

// mustWait reports whether only later text can tell what text starts with.
func (s *Splitter) mustWait(text string) bool {
	begins := func(tag string) bool { return len(text) < len(tag) && strings.HasPrefix(tag, text) }
	if s.thinking {
		return begins(thinkClose)
	}
	if s.syntax == nil {
		return begins(thinkOpen)
	}
	tag := callOpen
	_, bare := s.syntax.(bareJSON)
	if bare {
		tag = pythonTag
	}
	s.inCall = strings.HasPrefix(text, tag) || strings.HasPrefix(text, callClose) ||
		(bare && !s.content.begun && text[0] == '{')
	return s.inCall || begins(tag) || begins(callClose) || begins(thinkOpen)
}

// readMarkup acts on the tag or call that text starts with, and returns its length, which is 0 if there is none.
func (s *Splitter) readMarkup(text string, parts *Parts) int {
	tag := thinkOpen
	if s.thinking {
		tag = thinkClose
	}
	if strings.HasPrefix(text, tag) {
		s.thinking = !s.thinking
		return len(tag)
	}
	if s.thinking || s.syntax == nil {
		return 0
	}
	call, length := s.syntax.read(text, !s.content.begun, s.tools)
	if strings.HasPrefix(text, callClose) {
		call, length = Call{Err: errors.New("the call lacks its opening tag")}, len(callClose)
	}
	if length > 0 {
		parts.Calls = append(parts.Calls, WrittenCall{call, text[:length]})
	}
	return length
}

// trimmer holds white space back until a word follows, so that the lines that only set markup off can be dropped.
type trimmer struct {
	space       string
	begun       bool // a word was written
	afterMarkup bool // markup came after the last word
}

func (t *trimmer) write(out *strings.Builder, b byte) {
	if strings.IndexByte(space, b) >= 0 {
		t.space += string(rune(b))
		return
	}
	if t.afterMarkup && !t.begun {
		t.space = t.space[strings.LastIndexByte(t.space, '\n')+1:]
	}
	out.WriteString(t.space)
	out.WriteByte(b)
	*t = trimmer{begun: true}
}
