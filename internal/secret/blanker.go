package secret

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Mark stands in place of a secret.
const Mark = "[secret]"

const (
	// shortest keeps values like "false" from being blanked.
	shortest = 8
	// pieceLength bytes of a key do not occur by chance.
	pieceLength = 12
)

// Blanker replaces secrets with [Mark]. It is safe for concurrent use, and nil blanks nothing.
type Blanker struct {
	spellings []string
	pieces    map[string]bool
	longest   int
}

func newBlanker(whole, alsoInPart []string) *Blanker {
	b := &Blanker{pieces: map[string]bool{}}
	for _, value := range whole {
		for _, spelling := range spellings(value) {
			b.spellings, b.longest = append(b.spellings, spelling), max(b.longest, len(spelling))
		}
	}
	slices.Sort(b.spellings)
	b.spellings = slices.Compact(b.spellings)
	for _, value := range alsoInPart {
		for line := range strings.Lines(value) {
			// Phrases, addresses and paths share their parts with ordinary text.
			if line = strings.TrimSpace(line); strings.Contains(line, " ") || strings.Contains(line, "://") || strings.HasPrefix(line, "/") {
				continue
			}
			for i := 0; i+pieceLength <= len(line); i++ {
				b.pieces[line[i:i+pieceLength]] = true
			}
		}
	}
	return b
}

// spellings includes each line of a value, because output is passed on line by line.
func spellings(value string) []string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // a string always can be
	inJSON := quoted.String()[1 : quoted.Len()-len("\"\n")]
	inRepr := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(value)
	all := []string{
		value, inJSON, inASCII(inJSON), inRepr, strings.ReplaceAll(inRepr, "'", `\'`), url.QueryEscape(value), url.PathEscape(value),
	}
	for line := range strings.Lines(value) {
		all = append(all, strings.TrimSpace(line))
	}
	return slices.DeleteFunc(all, func(spelling string) bool { return len(spelling) < shortest })
}

// inASCII escapes JSON as Python's json.dumps does by default.
func inASCII(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if r < utf8.RuneSelf {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// Blank returns text without its secrets.
func (b *Blanker) Blank(text string) string {
	if b == nil {
		return text
	}
	return blank(text, b.find(text))
}

type span struct{ start, end int }

// find returns where the secrets are, in order. Those that overlap become one.
func (b *Blanker) find(text string) []span {
	var found []span
	for _, spelling := range b.spellings {
		for from := 0; ; {
			i := strings.Index(text[from:], spelling)
			if i < 0 {
				break
			}
			found = extend(found, span{from + i, from + i + len(spelling)})
			from += i + 1
		}
	}
	for i := 0; len(b.pieces) > 0 && i+pieceLength <= len(text); i++ {
		if b.pieces[text[i:i+pieceLength]] {
			found = extend(found, span{i, i + pieceLength})
		}
	}
	slices.SortFunc(found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var joined []span
	for _, s := range found {
		joined = extend(joined, s)
	}
	return joined
}

// extend adds s to the last span if it starts inside that one.
func extend(spans []span, s span) []span {
	if last := len(spans) - 1; last >= 0 && spans[last].start <= s.start && s.start < spans[last].end {
		spans[last].end = max(spans[last].end, s.end)
		return spans
	}
	return append(spans, s)
}

func blank(text string, spans []span) string {
	if len(spans) == 0 {
		return text
	}
	var blanked strings.Builder
	done := 0
	for _, s := range spans {
		blanked.WriteString(text[done:s.start])
		blanked.WriteString(Mark)
		done = s.end
	}
	return blanked.String() + text[done:]
}
