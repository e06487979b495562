package tui

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	tea "charm.land/bubbletea/v2"

	"lockstep/internal/trace"
)

// Run shows a model until the user quits or ctx ends.
func Run(ctx context.Context, model tea.Model) error {
	_, err := tea.NewProgram(model, tea.WithContext(ctx), tea.WithoutSignalHandler()).Run()
	if errors.Is(err, tea.ErrProgramKilled) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Warnings keeps what would spoil the screen if it were printed. It is safe for concurrent use.
type Warnings struct {
	mu    sync.Mutex
	first []string
	count int
}

// Add notes a warning, unless it is known from an earlier reading.
func (w *Warnings) Add(err error) {
	const kept = 20
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(w.first, err.Error()) {
		return
	}
	if w.count++; len(w.first) < kept {
		w.first = append(w.first, err.Error())
	}
}

// List returns the first warnings, and how many there were in all.
func (w *Warnings) List() (first []string, count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.first), w.count
}

// panes is the tree and the details, with the keys that every screen has.
type panes struct {
	width, height int
	root          *node
	chosen        *node
	top           int // the first row of the tree that is in sight
	scroll        int // the first such line of the details
	inDetails     bool
	details       []string // as drawn; nil when they are out of date
	moved         bool     // by the user
	notice        string   // in place of the keys' line, until the next key
	search
}

func newPanes() panes { return panes{width: 80, height: 24, root: &node{}} }

func (p *panes) clear() { p.root, p.chosen, p.top, p.details = &node{}, nil, 0, nil }

func (p *panes) rows() []*node { return p.root.descendants(nil, false) }

// choose unfolds the way to a node.
func (p *panes) choose(n *node) {
	if n != p.chosen {
		p.chosen, p.scroll, p.details = n, 0, nil
	}
	for ; n != nil && n.parent != nil; n = n.parent {
		n.parent.open = true
	}
}

// update reports whether it has used the message up.
func (p *panes) update(msg tea.Msg) (tea.Cmd, bool) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		p.width, p.height, p.details = max(msg.Width, 1), max(msg.Height, 1), nil
	case tea.PasteMsg:
		if p.typing {
			p.query += strings.Join(strings.Fields(msg.Content), " ")
		}
	case tea.KeyPressMsg:
		p.notice = ""
		if msg.String() == "ctrl+c" || msg.String() == "q" && !p.typing {
			return tea.Quit, true
		}
		if msg.String() == "c" && !p.typing {
			return p.copyDetails(), true
		}
		return nil, p.searchKey(msg) || p.moveKey(msg.String())
	}
	return nil, false
}

func (p *panes) moveKey(key string) bool {
	const far = 1 << 30
	tree, details := p.layout()
	page := tree.height
	if p.inDetails {
		page = details.height
	}
	distances := map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page, "home": -far, "end": far}
	switch distance, isMove := distances[key]; {
	case p.chosen == nil:
		return false
	case isMove && p.inDetails:
		p.scroll += distance
	case isMove:
		rows := p.rows()
		p.choose(rows[clamp(slices.Index(rows, p.chosen)+distance, len(rows)-1)])
	case key == "tab":
		p.inDetails = !p.inDetails
	case key == "enter":
		p.chosen.open = !p.chosen.open
	case key == "left" && (p.chosen.open && len(p.chosen.children) > 0 || p.chosen.depth() == 0):
		p.chosen.open = false
	case key == "left":
		p.choose(p.chosen.parent)
	default:
		return false
	}
	p.moved = true
	return true
}

// clamp returns the nearest value from 0 to most, or 0 if there is none.
func clamp(value, most int) int { return max(min(value, most), 0) }

func (p *panes) chosenFields() []trace.Field {
	if p.chosen == nil {
		return nil
	}
	fields := p.chosen.fields()
	if stored, ok := p.chosen.item.(storedItem); ok {
		fields = append(fields, stored.storedFields()...)
	}
	return slices.DeleteFunc(fields, func(f trace.Field) bool { return f.Text == "" })
}

func (p *panes) copyDetails() tea.Cmd {
	var text strings.Builder
	for _, f := range p.chosenFields() {
		text.WriteString(trace.Brief(f.Name, p.width) + ":\n" + f.Shown() + "\n\n")
	}
	p.notice = "sent the details to the terminal's clipboard"
	return tea.SetClipboard(text.String())
}
