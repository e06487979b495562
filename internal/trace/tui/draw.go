package tui

import (
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"lockstep/internal/console"
	"lockstep/internal/trace"
)

// A style is the parameters of an SGR sequence. The colours are the terminal's own, so they suit any background.
type style string

const (
	plain    style = ""
	faint    style = "2"
	bold     style = "1"
	reversed style = "7"
	bad      style = "31"
	good     style = "32"
	warning  style = "33"
	heading  style = "1;36"
)

func (s style) on(text string) string {
	if s == plain {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[m"
}

// sideBySideWidth is the least width at which the details are beside the tree, and not under it.
const sideBySideWidth = 100

type area struct{ width, height int }

func (p *panes) layout() (tree, details area) {
	height := max(p.height-2, 0) // less the title and the keys
	if p.width >= sideBySideWidth {
		left := p.width * 9 / 20
		return area{left, height}, area{p.width - left - len(" | "), height}
	}
	upper := height * 2 / 5
	return area{p.width, upper}, area{p.width, max(height-upper-1, 0)}
}

// fit cuts or pads a line to a width.
func fit(line string, width int) string {
	line = ansi.Truncate(line, width, "…")
	return line + strings.Repeat(" ", max(width-ansi.StringWidth(line), 0))
}

// screen draws the panes between a title and a line of keys, the most useful first.
func (p *panes) screen(title, keys string) tea.View {
	treeArea, detailsArea := p.layout()
	tree, details := p.drawTree(treeArea), p.drawDetails(detailsArea)
	rule := faint
	if p.inDetails {
		rule = heading
	}
	lines := []string{reversed.on(fit(" "+trace.Brief(title, 2*p.width), p.width))}
	if p.width >= sideBySideWidth {
		for i := range tree {
			lines = append(lines, tree[i]+rule.on(" │ ")+details[i])
		}
	} else {
		lines = slices.Concat(lines, tree, []string{rule.on(strings.Repeat("─", p.width))}, details)
	}
	lines = append(lines, p.lastLine(keys))
	view := tea.NewView(strings.Join(lines[:min(len(lines), p.height)], "\n"))
	view.AltScreen = true
	return view
}

func (p *panes) lastLine(keys string) string {
	switch {
	case p.typing:
		return fit("search: "+console.Line(p.query, p.width)+reversed.on(" "), p.width)
	case p.notice != "":
		return warning.on(fit(trace.Brief(p.notice, 2*p.width), p.width))
	}
	return faint.on(fit("q quit  "+keys+"enter fold  tab details  ^F search  F3 next match  c copy", p.width))
}

func (p *panes) drawTree(a area) []string {
	rows := p.rows()
	at := slices.Index(rows, p.chosen)
	p.top = clamp(max(min(p.top, at), at-a.height+1), len(rows)-a.height)
	lines := slices.Repeat([]string{fit("", a.width)}, a.height)
	for i, n := range rows[p.top:min(p.top+a.height, len(rows))] {
		look := n.style()
		if n == p.chosen && p.inDetails {
			look = bold
		} else if n == p.chosen {
			look = reversed
		}
		lines[i] = look.on(fit(strings.Repeat("  ", n.depth())+n.marker()+n.label(), a.width))
	}
	return lines
}

func (p *panes) drawDetails(a area) []string {
	all := p.detailLines(a.width)
	p.scroll = clamp(p.scroll, len(all)-a.height)
	lines := make([]string, a.height)
	for i := range copy(lines, all[p.scroll:]) {
		lines[i] = ansi.Truncate(lines[i], a.width, "")
	}
	if below := len(all) - p.scroll - a.height; below > 0 && a.height > 1 {
		lines[a.height-1] = faint.on(fit("… "+console.Count(below+1, "more line"), a.width))
	}
	return lines
}

func (p *panes) detailLines(width int) []string {
	if p.details != nil {
		return p.details
	}
	for _, f := range p.chosenFields() {
		look := heading
		if f.Name == "error" {
			look = bold + ";" + bad
		}
		p.details = append(p.details, look.on(trace.Brief(f.Name, width)))
		for line := range strings.SplitSeq(ansi.Wrap(strings.ReplaceAll(f.Shown(), "\t", "    "), max(width-2, 1), ""), "\n") {
			p.details = append(p.details, "  "+p.highlight(line))
		}
	}
	return p.details
}
