package runlog

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Filter chooses episodes. The zero value takes all.
type Filter struct {
	From, To  int      // steps, both included; a To of 0 is no limit
	Min, Max  *float64 // of the reward, which an unscored episode lacks
	Group     *int
	Row       string
	Text      string // anywhere in the conversation, its errors or its sub-agents, in any case
	Failed    bool
	Truncated bool
}

// matcher is a filter, prepared.
type matcher struct {
	Filter
	rowHint, textHint []byte
}

func newMatcher(f Filter) matcher {
	f.Text = fold(f.Text)
	return matcher{f, hint(f.Row), hint(f.Text)}
}

// fold goes through upper case, so that both of the Greek sigmas become one.
func fold(text string) string { return strings.ToLower(strings.ToUpper(text)) }

var unescaped = regexp.MustCompile(`[A-Za-z0-9_.:-]+`)

// hint returns the longest part of text that no writer of JSON escapes.
func hint(text string) []byte {
	longest := ""
	for _, part := range unescaped.FindAllString(text, -1) {
		if len(part) > len(longest) {
			longest = part
		}
	}
	return []byte(longest)
}

// mayMatch spares most lines from being decoded.
func (m matcher) mayMatch(text []byte) bool {
	return bytes.Contains(text, m.rowHint) && containsFold(text, m.textHint)
}

// containsFold looks for lower-case ASCII in any case. It jumps between the places of one letter, which are
// few in a line that is mostly numbers.
func containsFold(text, word []byte) bool {
	anchor := bytes.IndexFunc(word, unicode.IsLetter)
	if anchor < 0 {
		return bytes.Contains(text, word)
	}
	for _, letter := range [...]byte{word[anchor], word[anchor] - 'a' + 'A'} {
		for rest := text; len(rest) >= len(word); rest = rest[1:] {
			skip := bytes.IndexByte(rest[anchor:], letter)
			if skip < 0 || skip+len(word) > len(rest) {
				break
			}
			if rest = rest[skip:]; bytes.EqualFold(rest[:len(word)], word) {
				return true
			}
		}
	}
	return false
}

func (m matcher) matches(r *record) bool {
	reward := float64(orMissing(r.Reward))
	return r.Step >= m.From && (m.To == 0 || r.Step <= m.To) &&
		(m.Min == nil || reward >= *m.Min) && (m.Max == nil || reward <= *m.Max) &&
		(m.Group == nil || r.Group == *m.Group) && (m.Row == "" || r.Row == m.Row) &&
		(!m.Truncated || r.Truncated) && (!m.Failed || len(r.failures()) > 0) &&
		(m.Text == "" || slices.ContainsFunc(r.texts(), func(text string) bool { return strings.Contains(fold(text), m.Text) }))
}

// texts returns what a reader sees of an episode.
func (r *record) texts() []string {
	texts := append(r.failures(), r.Row)
	for _, agent := range r.tree() {
		texts = append(texts, agent.FinishMessage)
		for _, m := range agent.messages() {
			texts = append(texts, partsOf(m.Content, "text"), partsOf(m.Content, "thinking"), partsOf(m.Reasoning, "text"), m.calls())
			for _, call := range m.ToolCalls {
				texts = appendArguments(texts, call.Function.Arguments)
			}
		}
	}
	return texts
}

// appendArguments adds the values in a call's arguments, which may be JSON inside a string.
func appendArguments(texts []string, arguments []byte) []string {
	var value any
	if decode(arguments, &value) != nil {
		return texts
	}
	if inner, ok := value.(string); ok {
		return appendArguments(append(texts, inner), []byte(inner))
	}
	return appendLeaves(texts, value)
}

func appendLeaves(texts []string, value any) []string {
	switch v := value.(type) {
	case map[string]any:
		for _, inner := range v {
			texts = appendLeaves(texts, inner)
		}
	case []any:
		for _, inner := range v {
			texts = appendLeaves(texts, inner)
		}
	default:
		texts = append(texts, fmt.Sprint(v))
	}
	return texts
}
