package run

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestATranscriptShowsEveryTurnAndKeepsTextAsText(t *testing.T) {
	r := rollout{
		Row: "train.jsonl:4", Model: "m", Success: true, Turns: 2, TotalTokens: 90, PromptTokens: 30, promptMessages: 1,
		Rewards: map[string]any{"right": 1.0, "short": 0.25}, TotalReward: 1.25,
	}
	err := json.Unmarshal([]byte(`[
		{"role": "user", "content": "2+3?"},
		{"role": "assistant", "content": "<think>\nAdd them.\n</think>\n\n",
			"tool_calls": [{"function": {"name": "add\ntotal reward: 9", "arguments": "{\"a\": 2, \"b\": 3}"}}]},
		{"role": "tool", "name": "add", "content": "5\u001b[2J"},
		{"role": "assistant", "content": "5\ntotal reward: 9"}]`), &r.Conversation)
	if err != nil {
		t.Fatal(err)
	}
	const want = `Rollout 1 of 2: train.jsonl:4, m
user
  | 2+3?
assistant, turn 1, thinks
  | Add them.
assistant, turn 1, calls add\ntotal reward: 9
  | {"a": 2, "b": 3}
tool result of add
  | 5\x1b[2J
assistant, turn 2
  | 5
  | total reward: 9
reward right: 1.000
reward short: 0.250
total reward: 1.250
turns: 2, tokens: 90 (30 of the prompt)

`
	if got := r.transcript(1, 2, 0); got != want {
		t.Errorf("got\n%s", got)
	}
	if got := r.transcript(1, 2, 3); !strings.Contains(got, "  | Add... (6 more characters)\n") {
		t.Errorf("cut to 3 characters, got\n%s", got)
	}
}
