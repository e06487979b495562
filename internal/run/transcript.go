package run

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"lockstep/internal/console"
	"lockstep/model/chat"
)

// transcript lays a rollout out for a terminal. Whatever a model, a tool or a row wrote is escaped and set
// behind a bar, so that it cannot pass for a line of ours.
type transcript struct {
	strings.Builder
	width int // the most characters of a text; 0 means all
}

func (r rollout) transcript(number, count, width int) string {
	t := &transcript{width: width}
	t.line("Rollout %d of %d: %s, %s", number, count, r.Row, r.Model+unlessEmpty(" with ", r.Adapter))
	t.episode(r)
	return t.String() + "\n"
}

func (t *transcript) episode(r rollout) {
	turn := 0
	for i, message := range r.Conversation {
		heading := message.Role
		if heading == "assistant" && i >= r.promptMessages {
			turn++
			heading = fmt.Sprint("assistant, turn ", turn)
		}
		t.message(heading, message)
	}
	t.outcome(r)
	for _, child := range r.Subagents {
		t.line("Sub-agent %s", strings.TrimPrefix(child.ID, "sample_"))
		t.episode(child)
	}
}

func (t *transcript) line(format string, args ...any) {
	t.WriteString(console.Line(fmt.Sprintf(format, args...), math.MaxInt) + "\n")
}

func (t *transcript) block(heading, text string) {
	t.line("%s", heading)
	if runes := []rune(text); t.width > 0 && len(runes) > t.width {
		text = fmt.Sprintf("%s... (%d more characters)", string(runes[:t.width]), len(runes)-t.width)
	}
	for line := range strings.Lines(console.Escape(text)) {
		t.WriteString("  | " + strings.TrimSuffix(line, "\n") + "\n")
	}
}

// toolFields are the keys of a message that concern tools.
type toolFields struct {
	Name  string `json:"name"`
	Calls []struct {
		Function struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		} `json:"function"`
	} `json:"tool_calls"`
}

func (t *transcript) message(heading string, m chat.Message) {
	var fields toolFields
	if object, err := json.Marshal(m); err == nil {
		_ = json.Unmarshal(object, &fields) // a row's own messages may use these keys otherwise
	}
	if m.Role == "tool" {
		t.block("tool result"+unlessEmpty(" of ", fields.Name), m.Content)
		return
	}
	thinking, answer := splitThinking(m)
	if thinking != "" {
		t.block(heading+", thinks", thinking)
	}
	if answer != "" || thinking == "" && len(fields.Calls) == 0 {
		t.block(heading, answer)
	}
	for _, call := range fields.Calls {
		arguments := string(call.Function.Arguments)
		_ = json.Unmarshal(call.Function.Arguments, &arguments) // they are an object, or its JSON in a string
		t.block(heading+", calls "+call.Function.Name, arguments)
	}
}

// splitThinking parts a reply that opens with reasoning. Any other stays whole, with its tags.
func splitThinking(m chat.Message) (thinking, answer string) {
	answer = chat.WithoutThinking(m).Content
	thinking, opensWithIt := strings.CutSuffix(m.Content, answer)
	if !opensWithIt {
		return "", m.Content
	}
	thinking = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(thinking), "<think>"), "</think>")
	return strings.TrimSpace(thinking), answer
}

func (t *transcript) outcome(r rollout) {
	if r.FinishMessage != "" {
		t.block("finished with", r.FinishMessage)
	}
	if r.ErrorMessage != "" && !slices.Contains(r.Errors, r.ErrorMessage) {
		t.block("ended because", r.ErrorMessage)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Rewards)) {
		if score, scored := r.Rewards[name].(float64); scored {
			t.line("reward %s: %.3f", name, score)
		} else {
			t.line("reward %s: %s", name, r.Rewards[name])
		}
	}
	for _, text := range r.Errors {
		t.block("error", text)
	}
	if !math.IsNaN(float64(r.TotalReward)) {
		t.line("total reward: %.3f", r.TotalReward)
	}
	if r.TeacherKL != nil {
		t.line("teacher_kl: %.4f", *r.TeacherKL)
	}
	t.line("turns: %d, tokens: %d (%d of the prompt)", r.Turns, r.TotalTokens, r.PromptTokens)
	if r.Truncated {
		t.line("truncated: it reached a limit on length or time")
	}
	if !r.Success {
		t.line("FAILED: %s", r.Error)
	}
}

// meanReward returns the opening of a summary line, or "" if no rollout was scored.
func meanReward(rollouts []rollout) string {
	var sum float64
	scored := 0
	for _, r := range rollouts {
		if !math.IsNaN(float64(r.TotalReward)) {
			sum += float64(r.TotalReward)
			scored++
		}
	}
	if scored == 0 {
		return ""
	}
	return fmt.Sprintf("mean total reward %.3f; ", sum/float64(scored))
}
