package chat

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
)

// noteReader divides a Harmony reply into reasoning, content and calls, as its text and control tokens arrive. It
// takes anything that a model may write. A reply starts inside its first header, whose author the prompt gave.
type noteReader struct {
	*harmony
	skipsText bool // only headers are wanted

	header header
	inBody bool
	latest note            // the latest header that was read
	spelt  strings.Builder // the present note's header, and a call's body
	bodyAt int             // in spelt

	reasoning, content prose
	calls              []WrittenCall
}

// header is the text that comes before <|message|>.
type header struct {
	hasAuthor, hasChannel bool
	before, after         []byte // <|channel|>
}

// prose joins the texts of several notes, with an empty line between them.
type prose struct {
	fresh        strings.Builder // not yet taken
	begun, apart bool
}

func (p *prose) write(text string) {
	if text == "" {
		return
	}
	if p.begun && p.apart {
		p.fresh.WriteString("\n\n")
	}
	p.fresh.WriteString(text)
	p.begun, p.apart = true, false
}

func (p *prose) take() string {
	defer p.fresh.Reset()
	return p.fresh.String()
}

func (r *noteReader) addTokens(tokens []int32) {
	done := 0
	for i := 0; i <= len(tokens); i++ {
		if i < len(tokens) && !r.tokenizer.IsControl(tokens[i]) {
			continue
		}
		if !r.inBody || !r.skipsText {
			r.addText(r.tokenizer.Decode(tokens[done:i]))
		}
		if done = i + 1; i < len(tokens) {
			r.addControl(tokens[i])
		}
	}
}

func (r *noteReader) addText(text string) {
	switch {
	case r.inBody && !r.latest.isCall():
		r.proseOf(r.latest).write(text)
		return
	case r.inBody:
	case r.header.hasChannel:
		r.header.after = append(r.header.after, text...)
	default:
		r.header.before = append(r.header.before, text...)
	}
	r.spelt.WriteString(text)
}

// proseOf keeps out of the content what a model writes in the name of a user or a tool.
func (r *noteReader) proseOf(n note) *prose {
	if n.isAnalysis() || n.author != roleAssistant {
		return &r.reasoning
	}
	return &r.content
}

func (r *noteReader) addControl(token int32) {
	switch {
	case token == r.end, token == r.call, token == r.done:
		r.endNote()
		return
	case token == r.start:
		r.endNote()
		r.header.hasAuthor = true
	case token == r.channel && (r.inBody || !r.header.hasChannel):
		if r.inBody {
			r.endNote()
		}
		r.header.hasChannel = true
	case r.inBody:
		return
	case token == r.message:
		r.latest, _ = r.header.parse()
		r.inBody = true
	case r.header.hasChannel:
		r.header.after = append(r.header.after, ' ')
	default:
		r.header.before = append(r.header.before, ' ')
	}
	r.spelt.WriteString(r.tokenizer.Bytes(token))
	r.bodyAt = r.spelt.Len()
}

// endNote also ends a header that no <|message|> followed. What it holds besides a header's words is its text.
func (r *noteReader) endNote() {
	spelt := r.spelt.String()
	switch {
	case r.inBody && r.latest.isCall():
		r.calls = append(r.calls, WrittenCall{harmonyCall(r.latest.recipient, spelt[r.bodyAt:]), spelt})
	case r.inBody, spelt == "":
	default:
		var text string
		if r.latest, text = r.header.parse(); r.latest.isCall() {
			call := Call{Name: strings.TrimPrefix(r.latest.recipient, functionPrefix), Err: errors.New("the call has a header but no message")}
			r.calls = append(r.calls, WrittenCall{call, spelt})
		} else {
			r.proseOf(r.latest).write(text)
		}
	}
	r.header, r.inBody = header{}, false
	r.spelt.Reset()
	r.reasoning.apart, r.content.apart = true, true
}

// parse finds the recipient on either side of the channel, as both occur.
func (h header) parse() (n note, rest string) {
	before, after := string(h.before), string(h.after)
	n.author = roleAssistant
	if h.hasAuthor {
		n.author, before = cutWord(before)
	}
	n.channel, after = cutWord(after)
	first, _ := cutWord(before)
	for _, word := range append(strings.Fields(after), first) {
		if recipient, ok := strings.CutPrefix(word, "to="); ok && recipient != "all" {
			n.recipient = recipient
		}
	}
	return n, paragraphs(strings.Trim(before, space), strings.Trim(after, space))
}

func cutWord(text string) (word, rest string) {
	text = strings.TrimLeft(text, space)
	if end := strings.IndexAny(text, space); end >= 0 {
		return text[:end], text[end:]
	}
	return text, ""
}

func harmonyCall(recipient, body string) Call {
	name, isFunction := strings.CutPrefix(recipient, functionPrefix)
	if !isFunction || name == "" {
		return Call{Name: name, Err: fmt.Errorf("a call must go to %sNAME, not to %.80q", functionPrefix, recipient)}
	}
	var given jinja.Value
	var err error
	if given = jinja.None(); strings.Trim(body, space) != "" {
		if given, err = parseJSON([]byte(body)); err != nil {
			return Call{Name: name, Err: fmt.Errorf("the call is not valid JSON: %w", err)}
		}
	}
	if given, err = argumentObject(given); err != nil {
		return Call{Name: name, Err: err}
	}
	return Call{Name: name, Arguments: []byte(compactJSON(given))}
}

// take returns the prose that is new, and once the reply has ended its calls.
func (r *noteReader) take(ended bool) (parts Parts) {
	if ended {
		r.endNote()
		parts.Calls = r.calls
	}
	parts.Reasoning, parts.Content = r.reasoning.take(), r.content.take()
	return parts
}
