package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

func newNormalizer(section *stage) (func(string) string, error) {
	normalize := func(text string) string { return text }
	for _, step := range section.steps() {
		if step.Type != "NFC" {
			return nil, unsupported("normalizer %q", step.Type)
		}
		normalize = nfcOfUnicode9
	}
	return normalize, nil
}

// nfcOfUnicode9 normalizes around the characters that Hugging Face's tables do not have.
func nfcOfUnicode9(text string) string {
	if norm.NFC.QuickSpanString(text) == len(text) {
		return text
	}
	var out strings.Builder
	for {
		i := strings.IndexFunc(text, unnormalized.contains)
		if i < 0 {
			return out.String() + nfc(text)
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		out.WriteString(nfc(text[:i]))
		out.WriteString(text[i : i+size])
		text = text[i+size:]
	}
}

// nfc is Unicode's Normalization Form C. Package norm produces the stream-safe variant, which puts a
// grapheme joiner after every 30 combining marks; text where that happens takes the slow way.
func nfc(text string) string {
	normal := norm.NFC.String(text)
	if strings.Count(normal, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
		return normal
	}
	return compose(decompose(text))
}

// classedRune is a character with its canonical combining class, which is 0 for a starter.
type classedRune struct {
	value rune
	class uint8
}

// decompose returns text in NFD: fully decomposed, with each run of marks sorted by class.
func decompose(text string) []classedRune {
	var runes []classedRune
	for _, whole := range text {
		for _, part := range norm.NFD.String(string(whole)) {
			runes = append(runes, classedRune{part, norm.NFD.PropertiesString(string(part)).CCC()})
		}
	}
	for start := 0; start < len(runes); {
		end := start
		for end < len(runes) && runes[end].class != 0 {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b classedRune) int {
			return int(a.class) - int(b.class)
		})
		start = end + 1
	}
	return runes
}

// compose joins each character to the last starter, if the two have a composite and nothing blocks them.
func compose(runes []classedRune) string {
	var out []rune
	starter := -1
	var lastClass uint8
	for _, r := range runes {
		if starter >= 0 && (starter == len(out)-1 || lastClass < r.class) {
			pair := []rune(norm.NFC.String(string([]rune{out[starter], r.value})))
			if len(pair) == 1 {
				out[starter] = pair[0]
				continue
			}
		}
		if r.class == 0 {
			starter = len(out)
		}
		lastClass = r.class
		out = append(out, r.value)
	}
	return string(out)
}

// repairUTF8 puts one U+FFFD for each stray byte or cut-off character, as Rust and Python do.
func repairUTF8(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			for size < len(text) && !utf8.FullRuneInString(text[:size+1]) {
				size++
			}
		}
		out.WriteRune(r)
		text = text[size:]
	}
	return out.String()
}
