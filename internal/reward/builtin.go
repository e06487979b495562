package reward

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Grader scores the text of a reply.
type Grader func(reply string) float64

// A builtin makes the grader for one row, or says what the row lacks.
type builtin func(arguments) (Grader, error)

func builtins() map[string]builtin {
	return map[string]builtin{
		"exact_match":  exactMatch,
		"contains":     contains,
		"regex":        regex,
		"final_number": func(a arguments) (Grader, error) { return numberMatch(a, finalNumber) },
		"boxed_number": func(a arguments) (Grader, error) { return numberMatch(a, boxedNumber) },
		"length":       length,
	}
}

// Names lists the built-in rewards.
func Names() []string { return slices.Sorted(maps.Keys(builtins())) }

// NewGrader returns a built-in reward for the row with this metadata, or says what the row lacks.
func NewGrader(name string, metadata json.RawMessage) (Grader, error) {
	build := builtins()[name]
	if build == nil {
		return nil, errors.New("there is no such reward")
	}
	a, err := parseArguments(metadata)
	if err != nil {
		return nil, err
	}
	return build(a)
}

func score(right bool) float64 {
	if right {
		return 1
	}
	return 0
}

func exactMatch(a arguments) (Grader, error) {
	answers, err := a.textAnswers()
	if err != nil {
		return nil, err
	}
	return func(reply string) float64 {
		return score(slices.Contains(answers, strings.TrimSpace(reply)))
	}, nil
}

func contains(a arguments) (Grader, error) {
	answers, err := a.textAnswers()
	if err != nil {
		return nil, err
	}
	return func(reply string) float64 {
		return score(slices.ContainsFunc(answers, func(answer string) bool { return strings.Contains(reply, answer) }))
	}, nil
}

// regex searches the reply. A group named answer must also hold the row's answer, in the last match.
func regex(a arguments) (Grader, error) {
	source, _ := a["pattern"].(string)
	if source == "" {
		return nil, errors.New(`the row needs a pattern, like "metadata": {"pattern": "^[0-9]+$"}`)
	}
	pattern, err := regexp.Compile(source)
	if err != nil {
		return nil, fmt.Errorf("metadata.pattern must be in RE2 syntax, which has no look-around or back-references: %.200q", err.Error())
	}
	group := pattern.SubexpIndex("answer")
	if group < 0 {
		return func(reply string) float64 { return score(pattern.MatchString(strings.TrimSpace(reply))) }, nil
	}
	answers, err := a.textAnswers()
	if err != nil {
		return nil, err
	}
	return func(reply string) float64 {
		matches := pattern.FindAllStringSubmatch(strings.TrimSpace(reply), -1)
		return score(matches != nil && slices.Contains(answers, strings.TrimSpace(matches[len(matches)-1][group])))
	}, nil
}

// numberMatch compares the number that extract finds, or nil, with the row's answers.
func numberMatch(a arguments, extract func(reply string) *big.Rat) (Grader, error) {
	answers, err := a.numberAnswers()
	if err != nil {
		return nil, err
	}
	tolerance, err := a.amount("tolerance")
	if err != nil {
		return nil, err
	}
	if tolerance == nil {
		tolerance = new(big.Rat)
	}
	return func(reply string) float64 {
		given := extract(reply)
		return score(given != nil && slices.ContainsFunc(answers, func(answer *big.Rat) bool {
			gap := new(big.Rat).Sub(given, answer)
			return gap.Abs(gap).Cmp(tolerance) <= 0
		}))
	}, nil
}

// length falls off gradually outside its range, so that a group of replies that are all too long
// still has a best one.
func length(a arguments) (Grader, error) {
	least, leastErr := a.amount("min_length")
	most, mostErr := a.amount("max_length")
	if leastErr != nil {
		return nil, leastErr
	}
	if mostErr != nil {
		return nil, mostErr
	}
	if least == nil && most == nil {
		return nil, errors.New(`the row needs min_length or max_length in characters, like "metadata": {"max_length": 200}`)
	}
	low, high := floatOr(least, 0), floatOr(most, math.Inf(1))
	if low > high || high == 0 {
		return nil, errors.New("metadata.max_length must be above 0 and at least min_length")
	}
	return func(reply string) float64 {
		switch n := float64(utf8.RuneCountInString(strings.TrimSpace(reply))); {
		case n < low:
			return n / low
		case n > high:
			return high / n
		}
		return 1
	}, nil
}

func floatOr(x *big.Rat, fallback float64) float64 {
	if x == nil {
		return fallback
	}
	rounded, _ := x.Float64()
	return rounded
}
