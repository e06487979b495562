package main

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"lockstep/model/chat"
)

// player follows the hints but does not bisect. It opens with the lowest number half of the time and
// otherwise with any other, and then moves by one, or a third of the time by two.
type player struct {
	random *rand.Rand
	bounds struct{ Low, High int } // of the numbers that are still possible
	guess  int
}

func (p *player) reply(conversation []chat.Message) string {
	b, stride := &p.bounds, 1+p.random.IntN(3)/2
	switch hint := conversation[len(conversation)-1].Content; {
	case strings.Contains(hint, "Too low."):
		b.Low = p.guess + 1
		p.guess = min(p.guess+stride, b.High)
	case strings.Contains(hint, "Too high."):
		b.High = p.guess - 1
		p.guess = max(p.guess-stride, b.Low)
	case p.random.IntN(2) == 0:
		p.guess = b.Low
	default:
		p.guess = b.Low + 1 + p.random.IntN(b.High-b.Low)
	}
	return fmt.Sprintf("<python>\nguess(%d)\n</python>", p.guess)
}
