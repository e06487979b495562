package chat

import (
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// Text that must not act as markup goes through the template with a seam inside each token that it spells. The
// rendering is cut at the seams and encoded piece by piece. The seam is random, so that no message holds it, and
// made of letters and digits, so that templates leave it alone.

// render returns a conversation's text for encode, with the tools' results, and if so asked the users' messages, made plain.
func (f *Format) render(messages []Message, o Options, prompt bool, now time.Time) (string, error) {
	messages = slices.Clone(messages)
	for i, m := range messages {
		if m.Role == roleTool || o.PlainUser && m.Role == roleUser {
			messages[i] = f.plainMessage(m)
		}
	}
	return f.rendererFor(o).render(messages, o, prompt, now)
}

func (f *Format) encode(text string) []int32 {
	piece, rest, found := strings.Cut(text, f.seam)
	tokens := f.tokenizer.Encode(piece)
	for found {
		piece, rest, found = strings.Cut(rest, f.seam)
		tokens = append(tokens, f.tokenizer.Encode(piece)...)
	}
	return tokens
}

func (f *Format) plainText(text string) string {
	return strings.Join(f.tokenizer.SplitMarkup(text), f.seam)
}

func (f *Format) plainMessage(m Message) Message {
	if len(f.tokenizer.SplitMarkup(m.Content)) == 1 && len(f.tokenizer.SplitMarkup(m.source)) == 1 {
		return m
	}
	object := m.object()
	if field(object, "content").IsList() {
		object.AsDict().Set("content", jinja.NewString(m.Content)) // a token may be spelled across parts
	}
	return messageOf(f.plainValue(object))
}

func (f *Format) plainValue(value jinja.Value) jinja.Value {
	return mapLeaves(value, func(leaf jinja.Value) jinja.Value {
		if leaf.IsString() {
			return jinja.NewString(f.plainText(leaf.AsString()))
		}
		return leaf
	})
}

// Cut returns text if, as a tool's result, it has at most so many tokens. Otherwise it returns the opening that
// fits, in the tokenizer's normal form and with its last character whole.
func (f *Format) Cut(text string, tokens int) string {
	if tokens <= 0 {
		return ""
	}
	opening := f.encodeOpening(text, tokens)
	if len(opening) <= tokens {
		return text
	}
	whole := f.tokenizer.Decode(opening)
	for count := tokens; count > 0; count-- {
		// Half a character decodes to U+FFFD, and a word that is cut short may take more tokens than before.
		cut := f.tokenizer.Decode(opening[:count])
		if strings.HasPrefix(whole, cut) && len(f.encodeResult(cut)) <= tokens {
			return cut
		}
	}
	return ""
}

func (f *Format) encodeResult(text string) []int32 {
	if f.harmony != nil {
		return f.tokenizer.EncodeOrdinary(text)
	}
	return f.encode(f.plainText(text))
}

// encodeOpening returns the tokens of a plain text, or of an opening that has well over the wanted number.
func (f *Format) encodeOpening(text string, wanted int) []int32 {
	const margin = 16 // the last tokens of an opening are not those of the whole
	for size := 4 * (min(wanted, len(text)) + margin); ; size *= 2 {
		tokens := f.encodeResult(text[:min(size, len(text))])
		if size >= len(text) || len(tokens)-margin > wanted {
			return tokens
		}
	}
}
