package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"lockstep/grpo"
	"lockstep/internal/jsonfile"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
	"lockstep/model/chat"
)

// rollout is a file of `lockstep test`. It has rnow's keys in rnow's order, and then ours, before the conversation.
type rollout struct {
	ID            string          `json:"id"`
	Completed     any             `json:"completed"` // true or "error"
	Success       bool            `json:"success"`
	TotalReward   metrics.Number  `json:"total_reward"`
	Rewards       map[string]any  `json:"rewards"` // a number, "error" or "timeout"
	Errors        []string        `json:"errors"`
	Turns         int             `json:"turns"`
	Truncated     bool            `json:"truncated"`
	TotalTokens   int             `json:"totalTokens"`
	PromptTokens  int             `json:"promptTokens"`
	Completion    string          `json:"completion"`
	Metadata      json.RawMessage `json:"metadata"`
	ToolErrors    []string        `json:"tool_errors,omitempty"`
	Error         string          `json:"error,omitempty"`
	Model         string          `json:"model"`
	Adapter       string          `json:"adapter,omitempty"`
	Row           string          `json:"row"`
	TeacherKL     *metrics.Number `json:"teacher_kl,omitempty"`
	FinishMessage string          `json:"finish_message,omitempty"`
	ErrorMessage  string          `json:"error_message,omitempty"` // why a trajectory ended, which may be the model's fault
	Conversation  []chat.Message  `json:"conversation"`
	Subagents     []rollout       `json:"subagents,omitempty"`

	promptMessages int
}

// newRollout describes the episode of a chosen row. cause is what kept it from ending, if anything did.
func (j *Job) newRollout(index int, row *project.Row, e grpo.Episode, cause error) rollout {
	return j.describeEpisode(fmt.Sprint("sample_", index+1), row, e, cause)
}

func (j *Job) describeEpisode(id string, row *project.Row, e grpo.Episode, cause error) rollout {
	opening := promptLength(row, e.Messages)
	r := rollout{
		ID:             id,
		TotalReward:    metrics.Number(math.NaN()),
		Rewards:        rewardOutcomes(e.Grade),
		Errors:         append([]string{}, errorTexts(e.Errors)...),
		Turns:          e.Turns,
		Truncated:      e.Truncated,
		PromptTokens:   e.PromptTokens,
		TotalTokens:    e.PromptTokens,
		Completion:     lastReply(e.Messages[opening:]),
		Metadata:       row.Metadata,
		ToolErrors:     errorTexts(e.ToolErrors),
		Model:          j.Config.Model.Path,
		Adapter:        j.adapterName(),
		Row:            row.Position(),
		TeacherKL:      j.ifDistilling(e.TeacherKL),
		FinishMessage:  e.Message,
		ErrorMessage:   e.Error,
		Conversation:   append([]chat.Message{}, e.Messages...),
		promptMessages: max(opening, 1),
	}
	if r.Metadata == nil {
		r.Metadata = json.RawMessage("{}")
	}
	for _, sequence := range e.Sequences {
		r.TotalTokens = len(sequence.Tokens)
	}
	if j.Config.DatasetType == project.RL && cause == nil {
		r.TotalReward = metrics.Number(e.Total)
	}
	for i, child := range e.Children {
		r.Subagents = append(r.Subagents, j.describeEpisode(fmt.Sprint(id, ".", i+1), row, child, nil))
	}
	r.judge(j, e, cause)
	return r
}

// judge fails a rollout for what a project's author must fix. A wrong answer or a failed tool call is the model's.
func (r *rollout) judge(j *Job, e grpo.Episode, cause error) {
	switch {
	case cause != nil:
		r.Error = cause.Error()
	case e.TimedOut && j.hasEnvironment():
		r.Error = "it took longer than " + j.timeoutSettings()
	case len(e.Errors) > 0 && j.hasEnvironment():
		r.Error = e.Errors[0].Error()
	case e.TimedOut:
		r.Error = "it took longer than rollout.rollout_timeout"
	case len(e.Errors) > 0:
		r.Error = "a reward failed"
	default:
		r.Completed, r.Success = true, true
		return
	}
	r.Completed = "error"
}

func rewardOutcomes(g grpo.Grade) map[string]any {
	outcomes := map[string]any{}
	for name, score := range g.Rewards {
		timedOut := func(err error) bool {
			return strings.HasPrefix(err.Error(), "reward "+name+" ") && strings.Contains(err.Error(), ": timed out after ")
		}
		switch {
		case !math.IsNaN(score):
			outcomes[name] = score
		case slices.ContainsFunc(g.Errors, timedOut):
			outcomes[name] = "timeout"
		default:
			outcomes[name] = "error"
		}
	}
	return outcomes
}

func (r rollout) save(folder string) error {
	text, err := jsonfile.Encode(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, r.ID+".json"), text, 0o666)
}

// newRolloutFolder makes rollouts/rollout_N in the project, where N is one more than the highest there.
func newRolloutFolder(projectDir string) (string, error) {
	const prefix = "rollout_"
	parent := filepath.Join(projectDir, "rollouts")
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(parent)
	if err != nil {
		return "", err
	}
	highest := 0
	for _, entry := range entries {
		digits, ours := strings.CutPrefix(entry.Name(), prefix)
		if number, err := strconv.ParseInt(digits, 10, 32); ours && err == nil {
			highest = max(highest, int(number))
		}
	}
	for number := highest + 1; ; number++ {
		folder := filepath.Join(parent, fmt.Sprint(prefix, number))
		if err := os.Mkdir(folder, 0o777); !errors.Is(err, fs.ErrExist) {
			return folder, err
		}
	}
}

func removeIfEmpty(dir string) { _ = os.Remove(dir) }
