package tokenizer

import (
	"strings"

	"github.com/dlclark/regexp2/v2"
)

// A splitter passes on the pieces of a non-empty text, in order. No piece is empty.
type splitter func(text string, emit func(piece string))

// newPreTokenizer returns the splitter that cuts text into the words within which tokens merge.
func newPreTokenizer(section *stage) (splitter, error) {
	steps := section.steps()
	var split splitter
	for i, step := range steps {
		if step.Type == "ByteLevel" && i != len(steps)-1 {
			return nil, unsupported("pre-tokenizer %q after ByteLevel", steps[i+1].Type)
		}
		next, err := newSplitter(step)
		if err != nil {
			return nil, err
		}
		split = split.then(next)
	}
	if len(steps) == 0 || steps[len(steps)-1].Type != "ByteLevel" {
		return nil, unsupported("BPE without a ByteLevel pre-tokenizer")
	}
	if split == nil {
		return keepWhole, nil
	}
	return split, nil
}

func newSplitter(step *stage) (splitter, error) {
	switch step.Type {
	case "Split":
		return newSplitStep(step)
	case "Digits":
		if step.IndividualDigits {
			return newPatternSplitter(singleDigits, keepAll)
		}
		return newPatternSplitter(`\p{N}+`, keepAll)
	case "ByteLevel":
		return newByteLevelStep(step)
	}
	return nil, unsupported("pre-tokenizer %q", step.Type)
}

func newSplitStep(step *stage) (splitter, error) {
	pattern := step.Pattern.Regex
	// Oniguruma, which Hugging Face uses, gives these a meaning that regexp2 would silently miss.
	for _, syntax := range []string{"&&", "[:", `\h`, `\H`} {
		if strings.Contains(pattern, syntax) {
			return nil, unsupported("%s in a Split pattern", syntax)
		}
	}
	if pattern == "" {
		pattern = regexp2.Escape(step.Pattern.String)
	}
	switch {
	case step.Behavior == "Isolated":
		return newPatternSplitter(pattern, keepAll)
	case step.Behavior == "Removed" && step.Invert:
		return newPatternSplitter(pattern, keepMatches)
	case step.Behavior == "Removed":
		return newPatternSplitter(pattern, keepGaps)
	}
	return nil, unsupported("Split behavior %q", step.Behavior)
}

func newByteLevelStep(step *stage) (splitter, error) {
	var split splitter
	if step.AddPrefixSpace {
		split = addPrefixSpace
	}
	if step.UseRegex != nil && !*step.UseRegex {
		return split, nil
	}
	words, err := newPatternSplitter(gpt2Words, keepAll)
	return split.then(words), err
}

// kept says which pieces a pattern yields: its matches, the gaps between them, or both.
type kept int

const (
	keepMatches kept = 1 << iota
	keepGaps
	keepAll = keepMatches | keepGaps
)

func newPatternSplitter(pattern string, keep kept) (splitter, error) {
	if scan := scannerFor(pattern); scan != nil && keep == keepAll {
		return scan.split, nil
	}
	return newRegexpSplitter(pattern, keep)
}

func newRegexpSplitter(pattern string, keep kept) (splitter, error) {
	// A word may be of any length, so the backtracking stack has no limit. ^ and $ match at each line, as
	// they do in Oniguruma.
	re, err := regexp2.Compile(pattern, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, unsupported("Split pattern %q (%v)", pattern, err)
	}
	return func(text string, emit func(string)) {
		runes := []rune(text)
		done := 0
		advance := func(end int, kind kept) {
			if end > done && keep&kind != 0 {
				emit(string(runes[done:end]))
			}
			done = end
		}
		err := re.FindRunesMatches(withKnownClasses(runes), 0, func(match regexp2.MatchView) bool {
			start, length, _ := match.GroupRange(0)
			advance(start, keepGaps)
			advance(start+length, keepMatches)
			return true
		})
		if err != nil {
			panic("tokenizer: a match with no limit on time or stack failed: " + err.Error())
		}
		advance(len(runes), keepGaps)
	}, nil
}

// then chains two splitters, of which a nil one does nothing.
func (s splitter) then(next splitter) splitter {
	if s == nil {
		return next
	}
	if next == nil {
		return s
	}
	return func(text string, emit func(string)) {
		s(text, func(piece string) { next(piece, emit) })
	}
}

func keepWhole(text string, emit func(string)) {
	emit(text)
}

func addPrefixSpace(text string, emit func(string)) {
	if text[0] != ' ' {
		text = " " + text
	}
	emit(text)
}
