package tui

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"lockstep/internal/trace"
)

type search struct {
	typing  bool
	query   string
	pattern *regexp.Regexp // of the query that was entered, or nil
}

func (p *panes) searchKey(key tea.KeyPressMsg) bool {
	switch name := key.String(); {
	case name == "esc" && (p.typing || p.pattern != nil):
		p.search, p.details = search{}, nil
	case name == "ctrl+f" || name == "/" && !p.typing:
		p.typing, p.query = !p.typing, ""
	case name == "f3" || name == "ctrl+n" || name == "enter" && p.typing:
		p.nextMatch(1)
	case name == "shift+f3" || name == "f15" || name == "ctrl+p":
		p.nextMatch(-1)
	case !p.typing:
		return false
	case name == "backspace":
		letters := []rune(p.query)
		p.query = string(letters[:max(len(letters)-1, 0)])
	default:
		p.query += key.Text
	}
	return true
}

// nextMatch goes round the tree, folded parts included. A new search may stay where it is.
func (p *panes) nextMatch(direction int) {
	isNew := p.typing
	if p.typing = false; p.query == "" {
		return
	}
	p.pattern, p.details = regexp.MustCompile("(?i)"+regexp.QuoteMeta(strings.ToValidUTF8(p.query, ""))), nil
	var matches []*node
	next := 0
	for _, n := range p.root.descendants(nil, true) {
		found := p.matches(n)
		if n == p.chosen {
			if next = len(matches); direction < 0 || found && !isNew {
				next += direction
			}
		}
		if found {
			matches = append(matches, n)
		}
	}
	if len(matches) == 0 {
		p.notice = "no match for " + p.query
		return
	}
	next = (next + len(matches)) % len(matches)
	p.choose(matches[next])
	p.moved, p.notice = true, fmt.Sprintf("match %d of %d for %s", next+1, len(matches), p.query)
	_, area := p.layout()
	// Two lines of context stay above the match.
	p.scroll = slices.IndexFunc(p.detailLines(area.width), func(line string) bool { return p.pattern.MatchString(ansi.Strip(line)) }) - 2
}

// matches compares in lower case, which is many times faster than the pattern over a whole tree.
func (s *search) matches(n *node) bool {
	query := strings.ToLower(s.query)
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), query) }
	return slices.ContainsFunc(n.fields(), func(f trace.Field) bool { return has(f.Text) }) || has(n.label())
}

func (s *search) highlight(line string) string {
	if s.pattern == nil {
		return line
	}
	return s.pattern.ReplaceAllStringFunc(line, reversed.on)
}
