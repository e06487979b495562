package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"
)

// maxReparsedBytes bounds the search for where an unfinished value began.
const maxReparsedBytes = 2 << 20

var (
	yamlErrorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	tabIndent       = regexp.MustCompile(`^[ -]*\t`)
	keyAndColon     = regexp.MustCompile(`:(\s|$)`)
	blankOrComment  = regexp.MustCompile(`^\s*(#|$)`)
)

// brokenYAML finds the line that is at fault by parsing beginnings of the text. The parser's own number is
// often that of the enclosing block, or of a later line, or missing.
type brokenYAML struct {
	lines   []string
	problem string // in the parser's words
	stop    int    // the line at which the parser gives up
}

func syntaxError(path string, text []byte, err error) error {
	if syntax, broken := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); broken && isJSON(path) {
		line := 1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
		return fmt.Errorf("%s:%d: not valid JSON: %w; check the commas, quotes and brackets here and just above", path, line, syntax)
	}
	b := brokenYAML{lines: slices.Collect(strings.Lines(string(text))), problem: yamlErrorPrefix.ReplaceAllString(err.Error(), "")}
	b.stop = 1 + sort.Search(len(b.lines)-1, func(i int) bool {
		again := b.parse(i + 1)
		return again != nil && again.Error() == err.Error()
	})
	line, cause := b.explain()
	return fmt.Errorf("%s:%d: %s", path, line, cause)
}

// parse reads the first so many lines.
func (b brokenYAML) parse(lines int) error {
	_, err := parseDocuments([]byte(strings.Join(b.lines[:lines], "")))
	return err
}

func (b brokenYAML) says(words string) bool { return strings.Contains(b.problem, words) }

func (b brokenYAML) explain() (line int, cause string) {
	if line, cause = b.foreignLine(); cause != "" {
		return line, cause
	}
	if cause = b.badCharacter(); cause != "" {
		return b.stop, cause
	}
	if line, cause = b.unclosed(); cause != "" {
		return line, cause
	}
	const noColon = "expected `key: value`, with a colon and a space after the key"
	text, above := b.lines[b.stop-1], b.lineAbove()
	switch {
	case b.says("could not find expected ':'"):
		return b.stop, noColon
	case b.says("mapping values") && len(keyAndColon.FindAllString(text, 2)) == 2:
		return b.stop, "the value holds a colon: put it in quotes, or give the second key a line of its own"
	case b.says("mapping values") && above > 0 && !keyAndColon.MatchString(b.lines[above-1]):
		return above, noColon
	case b.says("mapping values"), b.says("did not find expected key"), b.says("'-' indicator"), b.says("<document start>"):
		return b.stop, "the line does not fit the ones above: check its indentation and its quotes"
	}
	return b.stop, fmt.Sprintf("not valid YAML (%.200s): write `key: value`, and put a value with punctuation in quotes", b.problem)
}

// foreignLine finds what other programs leave in a file.
func (b brokenYAML) foreignLine() (line int, cause string) {
	for i, text := range b.lines[:b.stop] {
		switch {
		case strings.HasPrefix(text, "```"):
			return i + 1, "the line is Markdown's ```: remove it and the one that goes with it"
		case strings.HasPrefix(text, "<<<<<<<"):
			return i + 1, "a merge conflict starts here: keep one side and remove the marks"
		case strings.Contains(text, ":\u00a0"):
			return i + 1, "a non-breaking space follows the colon: type an ordinary one"
		}
	}
	return 0, ""
}

// badCharacter explains the faults that lie on the parser's last line, whatever is open around them.
func (b brokenYAML) badCharacter() string {
	switch {
	case b.says("exceeded max depth"):
		return errTooDeep.Error()
	case b.says("control characters"):
		return "the line holds a control character, which may be invisible: type it again"
	case b.says("tab character"), b.says("cannot start any token") && tabIndent.MatchString(b.lines[b.stop-1]):
		return "the line is indented with a tab: YAML needs spaces"
	case b.says("escape"), b.says("hexdecimal"):
		return `a backslash in double quotes starts an escape: use single quotes, or write \\`
	case b.says("unknown anchor"):
		return "the * names no anchor: define it further up with &name, or put the value in quotes"
	case b.says("cannot start any token"), b.says("alphabetic or numeric"):
		return "a value that starts with punctuation like @, %, `, * or & needs quotes"
	}
	return ""
}

// unclosed looks for a quote or bracket that is still open where the parser gives up.
func (b brokenYAML) unclosed() (line int, cause string) {
	tries := maxReparsedBytes / len(strings.Join(b.lines[:b.stop], ""))
	for line = b.stop; b.parse(line-1) != nil; line-- {
		if tries--; tries <= 0 {
			return 0, ""
		}
	}
	switch problem := fmt.Sprint(b.parse(line)); {
	case strings.Contains(problem, "unexpected end of stream"):
		return line, "a quote opens here and is not closed: add the closing one"
	case !strings.Contains(problem, "expected ',' or") && !strings.Contains(problem, "expected node content"):
		return 0, ""
	case line == b.stop:
		return line, "a [ or { is not closed, or its items lack a comma between them"
	}
	return line, fmt.Sprintf("a [ or { opens here and is not closed, or its items up to line %d lack a comma between them", b.stop)
}

// lineAbove returns the last line before stop that is more than a comment, or 0.
func (b brokenYAML) lineAbove() int {
	line := b.stop - 1
	for line > 0 && blankOrComment.MatchString(b.lines[line-1]) {
		line--
	}
	return line
}
