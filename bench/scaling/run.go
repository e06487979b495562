package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

type benchmark struct {
	program, launcher, model string
	steps, groups            int
	dir                      string // of the project
}

// writeProject leaves the algorithm at its defaults, whose KL penalty has every group trained on.
func (b benchmark) writeProject() error {
	config := fmt.Sprintf(`project_name: scaling
dataset_type: rl
data: {batch_size: %d, group_size: 8}
model: {qlora_rank: 16}
rollout: {max_tokens: 12}
trainer: {max_steps: %d}
engine: {device: cpu, threads: 1}
`, b.groups, b.steps)
	var rows strings.Builder
	for i := range b.steps * b.groups {
		fmt.Fprintf(&rows, `{"messages": [{"role": "user", "content": "Tell a story about %d ships."}], `+
			`"rewards": ["length"], "metadata": {"max_length": 20}}`+"\n", 10+i)
	}
	return errors.Join(
		os.WriteFile(filepath.Join(b.dir, "config.yml"), []byte(config), 0o666),
		os.WriteFile(filepath.Join(b.dir, "train.jsonl"), []byte(rows.String()), 0o666),
	)
}

// measurement covers the time from the end of the first step to the end of the last, logging included.
type measurement struct {
	tokens            int // that were sampled
	seconds, sampling float64
}

func (b benchmark) measure(ctx context.Context, ranks int) (measurement, error) {
	folder := filepath.Join(b.dir, fmt.Sprint("ranks-", ranks))
	line := append(strings.Fields(b.launcher), "-n", strconv.Itoa(ranks), b.program, "run", b.dir, "--model", b.model, "--output", folder)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	// With a second thread for Go, one rank would have more than one core.
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "WANDB_MODE=disabled", "LOCKSTEP_STATE_DIR="+filepath.Join(b.dir, "state"))
	if out, err := cmd.CombinedOutput(); err != nil {
		return measurement{}, fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	log, err := os.ReadFile(filepath.Join(folder, "metrics.jsonl"))
	if err != nil {
		return measurement{}, err
	}
	return readSteps(string(log))
}

func readSteps(log string) (m measurement, err error) {
	var began float64
	for line := range strings.Lines(log) {
		var step struct {
			Time     float64 `json:"time"`
			Tokens   int     `json:"tokens_sampled"`
			Sampling float64 `json:"sample_seconds"`
		}
		if err := json.Unmarshal([]byte(line), &step); err != nil {
			return m, err
		}
		if began == 0 {
			began = step.Time
			continue
		}
		m = measurement{m.tokens + step.Tokens, step.Time - began, m.sampling + step.Sampling}
	}
	return m, nil
}
