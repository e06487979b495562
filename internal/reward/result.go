package reward

import (
	"math"
	"slices"

	"lockstep/model/chat"
)

// Result is the score of one conversation.
type Result struct {
	Values map[string]float64 // by reward; NaN for one that failed
	Total  float64            // NaN for an episode that is unscored
	Errors []error            // why
}

// Total is 0 if a precondition is 0, and otherwise the sum of the values that did not fail. It is NaN if
// all failed or a precondition did. Preconditions and the others are added apart, each in the order of
// names, which gives the bits that rnow gives.
func Total(names []string, values map[string]float64, isPrecondition func(name string) bool) float64 {
	var gates, others float64
	failed := 0
	for _, name := range names {
		switch value, gate := values[name], isPrecondition(name); {
		case gate && value == 0:
			return 0
		case gate:
			gates += value // a NaN stays: skipping it would pay the model for replies that break the gate
		case math.IsNaN(value):
			failed++
		default:
			others += value
		}
	}
	if failed > 0 && failed == len(names) || math.IsInf(gates+others, 0) {
		return math.NaN()
	}
	return gates + others
}

// LastReply returns the text that built-in rewards read.
func LastReply(messages []chat.Message) string {
	for _, m := range slices.Backward(messages) {
		if m.Role == "assistant" {
			return m.Content
		}
	}
	return ""
}
