package openai

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"lockstep/model/tokenizer"
)

// textLayout is the layout of /v1/completions.
type textLayout struct {
	job       *job
	tokenizer *tokenizer.Tokenizer
	sources   []source
	lengths   []int // of each source's text, in characters
	echo      bool
}

type textChoice struct {
	Index        int           `json:"index"`
	Text         string        `json:"text"`
	Logprobs     *textLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
}

type textLogprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []*float64           `json:"token_logprobs"`
	TopLogprobs   []map[string]float64 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"`
}

func newTextLayout(j *job, t *tokenizer.Tokenizer, sources []source, echo bool) *textLayout {
	l := &textLayout{job: j, tokenizer: t, sources: sources, echo: echo}
	for _, s := range sources {
		l.lengths = append(l.lengths, utf8.RuneCountInString(s.text))
	}
	return l
}

func (*textLayout) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

func (l *textLayout) whole(d delta) any {
	c := l.newChoice(d.index)
	if l.echo {
		l.addPrompt(c)
	}
	l.addDelta(c, d)
	return c
}

func (l *textLayout) opening(index int) []any {
	if !l.echo {
		return nil
	}
	c := l.newChoice(index)
	l.addPrompt(c)
	return []any{c}
}

func (l *textLayout) chunks(d delta) []any {
	c := l.newChoice(d.index)
	l.addDelta(c, d)
	return []any{c}
}

func (l *textLayout) newChoice(index int) *textChoice {
	c := &textChoice{Index: index}
	if l.job.logprobs {
		c.Logprobs = &textLogprobs{[]string{}, []*float64{}, []map[string]float64{}, []int{}}
	}
	return c
}

func (l *textLayout) addPrompt(c *textChoice) {
	which := c.Index / l.job.samples
	source := l.sources[which]
	if c.Text += source.text; c.Logprobs == nil {
		return
	}
	var before text
	for i, t := range l.job.prompts[which].scored[source.added:] {
		l.addToken(c.Logprobs, t, before.characters, source.added+i > 0)
		before.add(l.tokenizer.Bytes(t.id))
	}
}

func (l *textLayout) addDelta(c *textChoice, d delta) {
	c.Text += d.text
	if c.FinishReason = orNull(d.finish); c.Logprobs == nil {
		return
	}
	for _, t := range d.tokens {
		l.addToken(c.Logprobs, t, l.lengths[c.Index/l.job.samples]+t.character, true)
	}
}

// addToken writes nulls for a token that nothing predicts. The alternatives include the token itself.
func (l *textLayout) addToken(dst *textLogprobs, t token, offset int, predicted bool) {
	var logprob *float64
	var top map[string]float64
	if predicted {
		logprob = new(exact(t.logprob))
		top = map[string]float64{l.spell(t.id): *logprob}
	}
	for _, alternative := range t.top {
		spelling := l.spell(alternative.Token)
		if _, taken := top[spelling]; !taken { // the ids that pad a vocabulary are all spelled ""
			top[spelling] = exact(alternative.Logprob)
		}
	}
	dst.Tokens = append(dst.Tokens, l.spell(t.id))
	dst.TokenLogprobs = append(dst.TokenLogprobs, logprob)
	dst.TopLogprobs = append(dst.TopLogprobs, top)
	dst.TextOffset = append(dst.TextOffset, offset)
}

// spell writes a token that is not whole characters as the API does: bytes:\xe2\x80.
func (l *textLayout) spell(id int32) string {
	bytes := l.tokenizer.Bytes(id)
	if utf8.ValidString(bytes) {
		return bytes
	}
	var spelling strings.Builder
	for _, b := range []byte(bytes) {
		fmt.Fprintf(&spelling, `\x%02x`, b)
	}
	return "bytes:" + spelling.String()
}
