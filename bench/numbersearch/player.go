package main

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"lockstep/model/chat"
)

// player follows the hints but does not bisect. It opens with the lowest number or the middle one, at even
// odds, and then moves by one.
type player struct {
	random *rand.Rand
	bounds struct{ Low, High int }
	guess  int
}

func (p *player) reply(conversation []chat.Message) string {
	switch hint := conversation[len(conversation)-1].Content; {
	case strings.Contains(hint, "Too low."):
		p.guess++
	case strings.Contains(hint, "Too high."):
		p.guess--
	case p.random.IntN(2) == 0:
		p.guess = p.bounds.Low
	default:
		p.guess = (p.bounds.Low + p.bounds.High) / 2
	}
	return fmt.Sprintf("<python>\nguess(%d)\n</python>", p.guess)
}
