package runlog

import (
	"encoding/json"
	"testing"
	"time"

	"lockstep/internal/project"
)

func TestSettingsHaveTheNamesAndUnitsOfTheConfigFile(t *testing.T) {
	stored, err := json.Marshal(project.Config{
		Rollout: project.Rollout{ToolTimeout: 1500 * time.Millisecond, Thinking: new(true), Effort: "low"},
		Engine:  project.Engine{Memory: 2 << 30},
		Sandbox: project.Sandbox{Memory: 800e6},
		Evals:   []project.Eval{{Name: "dev", StepTimeout: time.Minute, Step: project.EachEpoch, Passes: project.DefaultPasses()[1:]}},
		Env:     project.Env{Options: json.RawMessage(`{"delay_ns": 5, "memory": 1000000}`)},
	})
	var run Run
	if err != nil || json.Unmarshal(stored, &run.config) != nil {
		t.Fatalf("cannot store the config: %v", err)
	}
	got := run.Config()
	for key, want := range map[string]any{
		"rollout.tool_timeout": 1.5, "rollout.tool_timeout_ns": nil, "engine.memory": "2GiB", "sandbox.memory": "800MB",
		"evals.0.name": "dev", "evals.0.step_timeout": 60.0, "env.options.delay_ns": 5.0, "env.options.memory": 1e6,
		"rollout.reasoning_mode": "low", "rollout.enable_thinking": nil, "trainer.save_step": "at the end",
		"evals.0.pass1": nil, "evals.0.pass4": true, "evals.0.pass8_temp": 0.8, "evals.0.step": "every 1 epoch(s)",
	} {
		if got[key] != want {
			t.Errorf("%s is %v, want %v", key, got[key], want)
		}
	}
}
