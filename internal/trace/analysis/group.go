package analysis

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"lockstep/internal/trace"
)

// Group is things with something in common.
type Group[T any] struct {
	Label   string
	Members []T
}

// GroupBy returns groups, the largest first.
func GroupBy[T any](items []T, label func(T) string) []Group[T] {
	var groups []Group[T]
	places := map[string]int{}
	for _, item := range items {
		name := label(item)
		if _, known := places[name]; !known {
			places[name] = len(groups)
			groups = append(groups, Group[T]{Label: name})
		}
		g := &groups[places[name]]
		g.Members = append(g.Members, item)
	}
	slices.SortFunc(groups, func(a, b Group[T]) int {
		return cmp.Or(len(b.Members)-len(a.Members), cmp.Compare(a.Label, b.Label))
	})
	return groups
}

// particulars are what differs between messages that have one cause, with what stands for each.
var particulars = []struct {
	pattern *regexp.Regexp
	general string
}{
	{regexp.MustCompile(`\B'[^']*'\B|"[^"]*"`), "<text>"},
	{regexp.MustCompile(`\B(?:/[\w.-]+){2,}`), "<path>"},
	{regexp.MustCompile(`\b(?:0x[0-9a-fA-F]+|[0-9a-f]{8}-[0-9a-f-]+)\b`), "<id>"},
	{regexp.MustCompile(`(?:\B-)?\d+(?:\.\d+)?`), "<n>"},
	{regexp.MustCompile(`([a-z])(?: +[A-Z][a-z]+\b)+`), "$1 <name>"},
}

// normalise reduces a message to one line without particulars. Of a Python traceback, that is the last.
func normalise(message string) string {
	message = strings.TrimSpace(message)
	if strings.Contains(message, "Traceback (most recent call last)") {
		message = message[strings.LastIndexByte(message, '\n')+1:]
	}
	message, _, _ = strings.Cut(clip(message, 1000), "\n")
	for _, p := range particulars {
		message = p.pattern.ReplaceAllString(message, p.general)
	}
	return trace.Brief(message, 120)
}

// symptom says in general terms how a trajectory ended.
func symptom(t *trace.Trajectory) string {
	switch {
	case t.Error != "":
		return normalise(string(t.Error))
	case t.Finish != "":
		return "finished with: " + normalise(string(t.Finish))
	case t.LastError() != "":
		return "after the error: " + normalise(t.LastError())
	case !t.Finished:
		return "unfinished"
	}
	return "no error, and no finish message"
}

// clip returns a copy of the first characters, which lets go of a long text.
func clip(text string, characters int) string {
	for i := range text {
		if characters--; characters < 0 {
			return strings.Clone(text[:i])
		}
	}
	return text
}
