package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"lockstep/model/chat"
)

// The prompts are short, because a small model on a CPU reads and trains on them in every episode.
const (
	askForCode    = "Reply with Python in " + codeOpen + codeClose + ". It is run, and you see its output."
	askForThought = "Reply with a short plan in " + thoughtOpen + thoughtClose + ", then Python in " + codeOpen + codeClose +
		". It is run, and you see its output."
	askForCalls = "Use the tools to do the task."
	noOutput    = "(no output)"
	errorPrefix = "Error: "
)

// prompt returns the opening messages. What tasks have in common comes first, so that they share its computation.
func (t *trajectory) prompt() []chat.Message {
	var protocol string
	switch t.options.Actions {
	case actTools:
		protocol = askForCalls
	case actCode:
		protocol = askForCode
		if t.options.Reasoning {
			protocol = askForThought
		}
		protocol += " Functions:"
		for _, f := range t.functions() {
			line := f.signature()
			if f.Name == launchName {
				line = "await " + line
			}
			if f.Doc != "" {
				line += ": " + f.Doc
			}
			protocol = lines(protocol, line)
		}
	}
	user := lines(t.task.Goal, t.offer.Observation)
	for _, ancestor := range slices.Backward(t.ancestors()) {
		user = lines(user, "This is part of: "+ancestor.Goal)
	}
	messages := []chat.Message{{Role: "user", Content: lines(user, fmt.Sprintf("Step budget: %d", t.task.MaxSteps))}}
	if system := lines(protocol, t.offer.Instructions); system != "" {
		messages = slices.Insert(messages, 0, chat.Message{Role: "system", Content: system})
	}
	return messages
}

// tell gives the model what came of its move.
func (t *trajectory) tell(m *move, o Outcome) {
	next := m.results
	text := o.Observation
	if len(next) == 0 {
		failure := m.Error
		if failure != "" {
			failure = errorPrefix + failure
		}
		text = cmp.Or(lines(m.Output, failure, text), noOutput)
	}
	if text != "" {
		next = append(next, chat.Message{Role: "user", Content: text})
	}
	if t.options.History == historyTurns {
		t.conversation.Add(next...)
		return
	}
	fmt.Fprintf(&t.transcript, "\n\nYour step %d:\n%s\nResult:", len(t.steps), m.spelled())
	for _, message := range next {
		t.transcript.WriteString("\n" + t.conversation.Cut(message.Content))
	}
	opening := slices.Clone(t.opening)
	opening[len(opening)-1].Content += t.transcript.String()
	t.conversation.Restart(opening)
}

// spelled returns a move as a single history shows it.
func (m *move) spelled() string {
	if m.options.Actions == actTools && m.Code != "" {
		return lines(m.Thought, m.Code)
	}
	return strings.TrimSpace(chat.WithoutThinking(m.turn.Message).Content)
}

// lines joins the parts that are not empty, each on a new line.
func lines(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part = strings.TrimRight(part, "\n"); part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, "\n")
}
