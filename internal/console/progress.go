package console

import (
	"fmt"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
)

const (
	barWidth = 16
	// barFrame is the columns that the percentage, the bar and their spaces take.
	barFrame = barWidth + 10
)

// Progress shows one task. A console has one at a time.
type Progress struct {
	console  *Console
	label    string
	total    int
	interval time.Duration
	started  time.Time
	printed  time.Time
	uneven   bool
	before   int // units that were done at the start
}

// Start begins a task of total units. Off a terminal, its lines are at least interval apart.
func (c *Console) Start(label string, total int, interval time.Duration) *Progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	p := &Progress{console: c, label: label, total: total, interval: interval, started: now, printed: now}
	if total > 0 && c.width() > barFrame {
		c.bar = progressbar.NewOptions(total,
			progressbar.OptionSetWriter(c.out),
			progressbar.OptionSetWidth(barWidth),
			progressbar.OptionUseANSICodes(true),
			progressbar.OptionSetPredictTime(false),
			progressbar.OptionSetElapsedTime(false),
			progressbar.OptionShowDescriptionAtLineEnd(),
		)
		p.draw(0, p.describe(0, nil))
	}
	return p
}

// Uneven leaves out the time left, for units that are worked on at once and tend to finish together.
func (p *Progress) Uneven() *Progress {
	p.uneven = true
	return p
}

// After says that so many units were done before the start, which the time left must not count.
func (p *Progress) After(done int) *Progress {
	p.before = done
	return p
}

// Update says that done units are finished. Details are short phrases, the most important first.
func (p *Progress) Update(done int, details ...string) {
	p.console.mu.Lock()
	defer p.console.mu.Unlock()
	text := p.describe(done, details)
	switch {
	case p.console.bar != nil:
		p.draw(done, text)
	case time.Since(p.printed) >= p.interval:
		p.printed = time.Now()
		p.console.println(text)
	}
}

func (p *Progress) describe(done int, details []string) string {
	parts := append([]string{fmt.Sprintf("%s %d/%d", p.label, done, p.total)}, details...)
	if done > p.before && done < p.total && !p.uneven {
		left := time.Since(p.started).Seconds() / float64(done-p.before) * float64(p.total-done)
		parts = append(parts, clock(left)+" left")
	}
	return strings.Join(parts, "  ")
}

func clock(seconds float64) string {
	whole := int64(seconds + 0.5)
	if whole < 3600 {
		return fmt.Sprintf("%dm%02ds", whole/60, whole%60)
	}
	return fmt.Sprintf("%dh%02dm", whole/3600, whole/60%60)
}

// draw cuts the text to the terminal's width, because a line that wraps cannot be redrawn.
func (p *Progress) draw(done int, text string) {
	p.console.bar.Describe(Line(text, p.console.width()-barFrame))
	_ = p.console.bar.Set(done)
}

// Close removes the bar.
func (p *Progress) Close() {
	p.console.mu.Lock()
	defer p.console.mu.Unlock()
	if p.console.bar != nil {
		_ = p.console.bar.Clear()
		p.console.bar = nil
	}
}

// Terminal reports whether progress is drawn as a bar, which has room for fewer details than a line.
func (p *Progress) Terminal() bool {
	p.console.mu.Lock()
	defer p.console.mu.Unlock()
	return p.console.bar != nil
}
