package main

import (
	"strings"
	"testing"
)

func TestARunThatScoresNothingFails(t *testing.T) {
	w := newWorkspace(t)
	w.write("rewards.py", `from rnow.core import RewardArgs, reward


@reward
def broken(args: RewardArgs, messages: list) -> float:
    return args.metadata["absent"]
`)
	w.write("train.jsonl", promptRow("one", `"rewards": ["broken"]`))
	for steps, want := range map[string]string{"2": "no episode could be scored, so", "500": "stopped after step 10"} {
		stderr := w.fail("run", "--output", steps, "trainer.max_steps="+steps, "rollout.max_tokens=2")
		assertContains(t, stderr, want, "KeyError: 'absent'", "lockstep test")
		assertContains(t, w.read(steps+"/run.json"), `"failed"`, `"error": "`, "could be scored")
		if hasStepsLeft := steps == "500"; strings.Contains(stderr, "--resume") != hasStepsLeft {
			t.Errorf("with %s steps, the advice is\n%s", steps, stderr)
		}
	}
	assertContains(t, w.fail("eval", "rollout.max_tokens=2"), "no answer could be scored", "KeyError: 'absent'")
}
