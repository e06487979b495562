package project

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// These keep the report on a file that is wrong throughout readable. What exceeds them is counted.
const (
	maxListed = 100
	maxAlike  = 10 // messages that differ only in numbers and quoted values
)

// Problems collects what is wrong with a project. The zero value is ready to use.
type Problems struct {
	listed   []*problem
	byText   map[string]*problem
	byShape  map[string][]*problem
	count    int
	unlisted int
}

// A problem is one message with the places that share it.
type problem struct {
	text      string
	positions []string // the first few
	count     int
	alike     int // further messages of this shape, which are not listed
}

// Add records err at a position like "train.jsonl:12", or "" if err names its own. Equal messages
// are folded into one line.
func (p *Problems) Add(position string, err error) {
	p.count++
	text := err.Error()
	same := p.byText[text]
	if same == nil {
		if same = p.list(text); same == nil {
			return
		}
	}
	same.count++
	if len(same.positions) < 6 {
		same.positions = append(same.positions, position)
	}
}

var particulars = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']{1,10}'|\d+`)

// list makes a line for a new message, or counts it and returns nil.
func (p *Problems) list(text string) *problem {
	shape := particulars.ReplaceAllString(text, "")
	switch alike := p.byShape[shape]; {
	case len(alike) == maxAlike:
		alike[maxAlike-1].alike++
		return nil
	case len(p.listed) == maxListed:
		p.unlisted++
		return nil
	case p.byText == nil:
		p.byText, p.byShape = map[string]*problem{}, map[string][]*problem{}
	}
	added := &problem{text: text}
	p.byText[text] = added
	p.byShape[shape] = append(p.byShape[shape], added)
	p.listed = append(p.listed, added)
	return added
}

// Err returns nil, or an error with a line for each message.
func (p *Problems) Err() error {
	if p.count == 0 {
		return nil
	}
	var lines []string
	for _, listed := range p.listed {
		lines = append(lines, listed.String())
		if listed.alike > 0 {
			lines = append(lines, fmt.Sprintf("and %d more like that", listed.alike))
		}
	}
	if p.unlisted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more problems", p.unlisted))
	}
	return errors.New(strings.Join(lines, "\n"))
}

func (p *problem) String() string {
	if p.positions[0] == "" {
		return p.text
	}
	line := p.positions[0] + ": " + p.text
	if p.count == 1 {
		return line
	}
	others := strings.Join(p.positions[1:], ", ")
	if more := p.count - len(p.positions); more > 0 {
		others += fmt.Sprintf(" and %d more", more)
	}
	return line + " (also " + others + ")"
}

// Nearest returns the name that takes the fewest single-letter edits to reach from typed.
func Nearest(typed string, names []string) string {
	best, bestDistance := "", 0
	for _, name := range names {
		if d := distance(typed, name); best == "" || d < bestDistance {
			best, bestDistance = name, d
		}
	}
	return best
}

// distance is the Levenshtein distance, without regard to case.
func distance(a, b string) int {
	const longestName = 100
	a, b = strings.ToLower(a[:min(len(a), longestName)]), strings.ToLower(b)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
