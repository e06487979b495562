package openai

import (
	"bytes"
	"unicode/utf8"
)

// text joins tokens' bytes into valid UTF-8, as the tokenizer's Decode does, and ends before the first stop string.
type text struct {
	stops      []string
	whole      []byte
	characters int    // that were added to whole
	partial    string // the start of a character that a later token may complete
	stopped    bool
}

func (t *text) add(more string) {
	before := len(t.whole)
	rest := t.partial + more
	for utf8.FullRuneInString(rest) {
		character, size := utf8.DecodeRuneInString(rest)
		if size == 1 && !utf8.FullRuneInString(rest[:1]) { // a character's start, with the wrong continuation
			size = brokenLength(rest)
		}
		t.whole = utf8.AppendRune(t.whole, character)
		t.characters++
		rest = rest[size:]
	}
	t.partial = rest
	t.cutAtStop(before)
}

// brokenLength returns how many bytes of a character came before the one that does not fit. They give one U+FFFD.
func brokenLength(broken string) int {
	size := 1
	for !utf8.FullRuneInString(broken[:size+1]) {
		size++
	}
	return size
}

// end gives up waiting for the rest of a character.
func (t *text) end() {
	if t.partial != "" && !t.stopped {
		t.partial = ""
		t.add(string(utf8.RuneError))
	}
}

// cutAtStop cuts at the earliest of the stop strings that end after a position.
func (t *text) cutAtStop(after int) {
	cut := len(t.whole)
	for _, stop := range t.stops {
		from := max(0, after-len(stop)+1)
		if i := bytes.Index(t.whole[from:], []byte(stop)); i >= 0 {
			cut, t.stopped = min(cut, from+i), true
		}
	}
	t.whole = t.whole[:cut]
}

// certain returns the length of the text that no stop string can take back.
func (t *text) certain() int {
	held := 0
	for _, stop := range t.stops {
		for size := min(len(stop)-1, len(t.whole)); size > held; size-- {
			if string(t.whole[len(t.whole)-size:]) == stop[:size] {
				held = size
			}
		}
	}
	return len(t.whole) - held
}
