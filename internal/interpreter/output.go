package interpreter

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var (
	address = regexp.MustCompile(` at 0x[0-9a-f]{6,16}([>,;])`)
	// What is left of an address on either side of a cut.
	addressStart = regexp.MustCompile(`0x[0-9a-f]{0,16}$`)
	addressEnd   = regexp.MustCompile(`^(?:a?t? ?0?x)?[0-9a-f]{1,16}[>,;]`)
	colour       = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)
)

// withoutAddresses makes reprs the same in every process.
func withoutAddresses(text string) string { return address.ReplaceAllString(text, " at 0x...$1") }

// newRenamer replaces the longest folder first, since one may lie in another.
func newRenamer(places map[string]string) *strings.Replacer {
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, folder := range slices.SortedFunc(maps.Keys(places), longestFirst) {
		if len(folder) > len("/") {
			pairs = append(pairs, folder, places[folder])
		}
	}
	return strings.NewReplacer(pairs...)
}

// presentable returns text as the model reads it.
func (i *Interpreter) presentable(text string) string {
	text = colour.ReplaceAllString(strings.ToValidUTF8(text, "\uFFFD"), "")
	return withoutAddresses(i.renamer.Replace(text))
}

func shortError(text string) string {
	if len(text) <= maxErrorBytes {
		return text
	}
	return addressStart.ReplaceAllString(text[:maxErrorBytes], "") + " [the rest is left out]"
}

// output takes all that is printed and never blocks. It keeps the beginning and the end of each cell's.
type output struct {
	mark  []byte
	cells chan string // the output before the latest mark

	mu         sync.Mutex
	undecided  []byte // may be the beginning of a mark
	head, tail []byte
	dropped    int
}

func newOutput(mark string) *output { return &output{mark: []byte(mark), cells: make(chan string, 1)} }

func (o *output) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	rest := slices.Concat(o.undecided, text)
	for {
		before, after, found := bytes.Cut(rest, o.mark)
		if !found {
			break
		}
		o.keep(before)
		rest = after
		if len(o.cells) == 0 { // otherwise a cell has printed the mark itself
			o.cells <- o.take()
		}
	}
	decided := max(0, len(rest)-len(o.mark)+1)
	o.keep(rest[:decided])
	o.undecided = rest[decided:]
	return len(text), nil
}

func (o *output) keep(text []byte) {
	const half = maxOutputBytes / 2
	fits := min(len(text), half-len(o.head))
	o.head, o.tail = append(o.head, text[:fits]...), append(o.tail, text[fits:]...)
	excess := max(0, len(o.tail)-half)
	o.tail, o.dropped = o.tail[excess:], o.dropped+excess
}

func (o *output) take() string {
	head, tail, dropped := o.head, o.tail, o.dropped
	o.head, o.tail, o.dropped = nil, nil, 0
	if dropped == 0 {
		return string(head) + string(tail)
	}
	return fmt.Sprintf("%s\n[%d bytes are left out]\n%s", addressStart.ReplaceAll(head, nil), dropped, addressEnd.ReplaceAll(tail, nil))
}

// rest returns what no cell has taken, once nothing more can be printed.
func (o *output) rest() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.keep(o.undecided)
	o.undecided = nil
	select {
	case text := <-o.cells:
		return text + o.take()
	default:
		return o.take()
	}
}
