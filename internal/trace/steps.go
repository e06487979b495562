package trace

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// Steps chooses some of a run's steps. It is a flag's value, and its zero value chooses all.
type Steps struct {
	text     string
	from, to int
}

// LastStep chooses the newest step that has rollouts.
var LastStep = Steps{text: "last"}

// Set takes N, N-M, N-, last or all.
func (s *Steps) Set(text string) error {
	if text == "all" || text == "last" {
		*s = Steps{text: text}
		return nil
	}
	first, second, isRange := strings.Cut(text, "-")
	if !isRange {
		second = first
	} else if second == "" {
		second = strconv.Itoa(math.MaxInt)
	}
	from, fromErr := strconv.Atoi(first)
	to, toErr := strconv.Atoi(second)
	if fromErr != nil || toErr != nil || to < from {
		return errors.New("write a step like 7, a range like 3-9 or 3-, last, or all")
	}
	*s = Steps{text, from, to}
	return nil
}

// String returns the choice as it was written.
func (s *Steps) String() string {
	if s.text == "" {
		return "all"
	}
	return s.text
}

// Type names the value in a command's help.
func (*Steps) Type() string { return "steps" }

// bounds returns the first and last step that are chosen. For a reader that follows, "last" has no end.
func (s Steps) bounds(newest int) (from, to int) {
	switch s.String() {
	case "all":
		return 0, math.MaxInt
	case "last":
		return newest, math.MaxInt
	}
	return s.from, s.to
}
