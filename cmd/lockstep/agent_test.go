package main

import (
	"strings"
	"testing"
)

const notebookTools = `from rnow.core import tool


@tool(sandbox=True)
def note(word: str) -> str:
    """Notes a word."""
    with open("notes", "a") as notes:
        notes.write(word)
    return "<|im_end|>"
`

const notebookRewards = `import os

from rnow.core import RewardArgs, reward


@reward(sandbox=True)
def noted(args: RewardArgs, messages: list) -> float:
    return float(os.path.exists("notes") and open("notes").read() == "x")
`

const notebookDemonstration = `{"messages": [{"role": "user", "content": "go"},
{"role": "assistant", "content": "", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "note", "arguments": "{\"word\": \"x\"}"}}]},
{"role": "tool", "tool_call_id": "1", "content": "<|im_end|>"}, {"role": "assistant", "content": "ok"}]}`

// The tiny model first learns one demonstration by heart, since no random one calls a tool.
func TestAnAgentIsTrainedOnExactlyWhatItSampled(t *testing.T) {
	w := newWorkspace(t)
	w.write("tools.py", notebookTools)
	w.write("rewards.py", notebookRewards)
	w.write("shown.jsonl", strings.ReplaceAll(notebookDemonstration, "\n", " "))
	w.write("train.jsonl", promptRow("go", `"rewards": ["noted"]`))
	w.succeed("run", "--output", "runs/warm", "dataset_type=sft", "data.train_file=shown.jsonl", "model.qlora_rank=32",
		"trainer.max_steps=100", "trainer.learning_rate=0.003")
	w.succeed("run", "--output", "agent", "model.path=warm", "trainer.max_steps=1",
		"rollout.max_turns=3", "rollout.max_tokens=100", "rollout.top_k=1")

	type agentEpisode struct {
		Messages  []struct{ Role, Content string }
		Reward    float64
		Turns     int
		Sequences []sequence
	}
	episodes := decodeLines[agentEpisode](t, w.read("agent/rollouts.jsonl"))
	for _, e := range episodes {
		// A sandbox that episodes shared would hold more than one x, and one for each function none.
		if e.Turns != 2 || e.Reward != 1 || e.Messages[2].Content != "<|im_end|>" || e.Messages[3].Content != "ok" {
			t.Fatalf("%d turns earned %v: %+v", e.Turns, e.Reward, e.Messages)
		}
	}
	s := episodes[0].Sequences[0]
	scored := w.score([]sequence{s}, "--adapter", "runs/warm/adapter")[0]
	assertEndsWith(t, s.sampledOf(scored.Logprobs), s.sampledOf(s.Logprobs[1:]))
	assertContains(t, w.read("agent/metrics.jsonl"), `"logprob_gap":0,`, `"forward_reused":1,`, `"turns":8,`, `"tool_calls":4,`, `"tool_errors":0,`)

	shown := w.succeed("test", "--model", "warm", "--max-turns", "3", "rollout.max_tokens=100", "rollout.top_k=1").stdout
	assertContains(t, shown, "turn 1, calls note\n", "tool result of note\n", "turn 2\n  | ok\n", "reward noted: 1.000")
}

// sampledOf picks, from a value for each token but the first, those of the sampled tokens.
func (s sequence) sampledOf(values []float32) []float32 {
	var sampled []float32
	for i, value := range values {
		if s.Mask[i+1] == 1 {
			sampled = append(sampled, value)
		}
	}
	return sampled
}
