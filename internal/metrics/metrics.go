package metrics

import (
	"bufio"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"

	"lockstep/internal/console"
	"lockstep/model/chat"
)

// The logs' names in a run folder.
const (
	StepsFile    = "metrics.jsonl"
	EpisodesFile = "rollouts.jsonl"
	EvalsFile    = "evals.jsonl"
)

// Step is a line of metrics.jsonl.
type Step struct {
	Step          int    `json:"step"`
	Epoch         int    `json:"epoch"`
	Loss          Number `json:"loss"`
	GradNorm      Number `json:"grad_norm"`
	LearningRate  Number `json:"learning_rate"`
	StepSeconds   Number `json:"step_seconds"`
	TokensTrained int    `json:"tokens_trained,omitempty"` // sft and midtrain only
	Time          Number `json:"time"`                     // of the step's end, in Unix seconds
	MemoryBytes   int    `json:"memory_bytes,omitempty"`
	*RL
}

// RL is what a step of reinforcement learning adds.
type RL struct {
	RewardMean    Number            `json:"reward_mean"`
	Rewards       map[string]Number `json:"rewards"`
	RewardStd     Number            `json:"reward_std"`
	Entropy       Number            `json:"entropy"`
	Groups        int               `json:"groups"`
	UniformGroups int               `json:"uniform_groups"`
	TokensSampled int               `json:"tokens_sampled"`
	LogprobGap    Number            `json:"logprob_gap"`
	Reused        Number            `json:"forward_reused"`
	KL            Number            `json:"kl"`
	Episodes      int               `json:"episodes"`
	Truncated     int               `json:"truncated"`
	Unscored      int               `json:"unscored"`
	FailedRewards int               `json:"failed_rewards"`
	SampleSeconds Number            `json:"sample_seconds"`
	Turns         int               `json:"turns"`
	ToolCalls     int               `json:"tool_calls"`
	ToolErrors    int               `json:"tool_errors"`
	TimedOut      int               `json:"timed_out"`
	TeacherKL     *Number           `json:"teacher_kl,omitempty"` // distill only
	Updates       int               `json:"updates"`
	Subagents     int               `json:"subagents,omitempty"`
	*Staleness
	Stats Stats `json:"stats,omitempty"` // with an environment
}

// Staleness says by how many steps the sampler's weights were behind, over a step's tokens.
type Staleness struct {
	Mean Number `json:"staleness_mean"`
	Max  int    `json:"staleness_max"`
}

// Stats holds figures under Platoon's keys.
type Stats map[string]Number

// Episode is a line of rollouts.jsonl.
type Episode struct {
	Step  int    `json:"step"`
	Group int    `json:"group"`
	Row   string `json:"row"`
	Trajectory
}

// Trajectory is what one agent did: an episode's own, or a sub-agent's.
type Trajectory struct {
	ID            string            `json:"id,omitempty"` // in the event files
	Messages      []chat.Message    `json:"messages"`
	Rewards       map[string]Number `json:"rewards"`
	Reward        Number            `json:"reward"`
	Errors        []string          `json:"errors,omitempty"`
	Advantage     Number            `json:"advantage"`
	Truncated     bool              `json:"truncated"`
	TimedOut      bool              `json:"timed_out,omitempty"`
	Turns         int               `json:"turns"`
	ToolErrors    []string          `json:"tool_errors,omitempty"`
	TeacherKL     *Number           `json:"teacher_kl,omitempty"` // distill only
	Sequences     []Sequence        `json:"sequences"`
	FinishMessage string            `json:"finish_message,omitempty"`
	ErrorMessage  string            `json:"error_message,omitempty"`
	Children      []Trajectory      `json:"children,omitempty"`
}

// Sequence holds tokens as they were sampled. Its slices have a value for each token.
type Sequence struct {
	Tokens    []int32   `json:"tokens"`
	Mask      []int     `json:"mask"` // 1 on sampled tokens
	Logprobs  []float32 `json:"logprobs"`
	Versions  []int32   `json:"versions,omitempty"`  // the steps that a sampled token's snapshot had taken
	Untrained []int     `json:"untrained,omitempty"` // 1 on sampled tokens that carried no loss
}

// Number is a float64 that is null in JSON unless it is finite. Null reads back as NaN.
type Number float64

// MarshalJSON implements json.Marshaler.
func (n Number) MarshalJSON() ([]byte, error) {
	if math.IsNaN(float64(n)) || math.IsInf(float64(n), 0) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(data []byte) error {
	*n = Number(math.NaN())
	return json.Unmarshal(data, (*float64)(n))
}

// Numbers converts named values for writing.
func Numbers(values map[string]float64) map[string]Number {
	numbers := make(map[string]Number, len(values))
	for name, value := range values {
		numbers[name] = Number(value)
	}
	return numbers
}

// Append adds a step, and its episodes if it has any, to the logs in dir.
func Append(dir string, step Step, episodes []Episode) error {
	if len(episodes) > 0 {
		if err := AppendLines(filepath.Join(dir, EpisodesFile), episodes); err != nil {
			return err
		}
	}
	return AppendLines(filepath.Join(dir, StepsFile), []Step{step})
}

// AppendLines adds a line of JSON for each value to a log.
func AppendLines[T any](path string, lines []T) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	buffer := bufio.NewWriterSize(file, 1<<20)
	for _, line := range lines {
		if err := console.WriteJSON(buffer, line); err != nil {
			return err
		}
	}
	return buffer.Flush()
}
