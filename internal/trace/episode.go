package trace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// episode is what a trace needs of a line of rollouts.jsonl, or of one of its sub-agents. It leaves
// out the tokens, which are most of the line.
type episode struct {
	Step       int                 `json:"step"`
	Group      int                 `json:"group"`
	Row        Text                `json:"row"`
	ID         Text                `json:"id"`
	Messages   []message           `json:"messages"`
	Rewards    map[string]*float64 `json:"rewards"`
	Advantage  *float64            `json:"advantage"`
	Errors     []string            `json:"errors"`
	ToolErrors []string            `json:"tool_errors"`
	Truncated  bool                `json:"truncated"`
	TimedOut   bool                `json:"timed_out"`
	Turns      int                 `json:"turns"`
	Children   []episode           `json:"children"`
	Standing
}

type message struct {
	Role      string `json:"role"`
	Content   Text   `json:"content"`
	Reasoning Text   `json:"reasoning_content"`
	Calls     []struct {
		Function struct{ Name, Arguments Text }
	} `json:"tool_calls"`
}

func parseEpisode(text []byte, at Origin) (record, error) {
	var e episode
	if err := json.Unmarshal(text, &e); err != nil {
		return record{}, err
	}
	if e.Row == "" {
		return record{}, errors.New("the episode names no row")
	}
	at.Place = fmt.Sprintf("step %d, group %d", e.Step, e.Group)
	at.ID = cmp.Or(string(e.ID), fmt.Sprintf("%d.%d.%d", e.Step, e.Group, cmp.Or(at.Offset, int64(at.Line))))
	rollout := &Rollout{Origin: at}
	e.addTo(rollout, nil)
	return record{whole: rollout, step: e.Step}, nil
}

func (e episode) addTo(r *Rollout, parent *Parent) {
	t := &Trajectory{
		ID:       cmp.Or(e.ID, Text(fmt.Sprint(len(r.Trajectories)))),
		Parent:   parent,
		Standing: Standing{e.Reward, e.Finish, cmp.Or(e.Error, e.trouble())},
		Finished: true,
		Summary:  Summary{Rewards: map[string]float64{}, Advantage: e.Advantage, ToolErrors: e.ToolErrors},
	}
	for name, reward := range e.Rewards {
		if reward != nil {
			t.Summary.Rewards[name] = *reward
		}
	}
	prompt, turns := e.split()
	if len(prompt) > 0 {
		t.Summary.Request = prompt[len(prompt)-1].Content
	}
	// A row's folders depend on where the run was started, and would keep two runs' tasks from pairing.
	_, row := path.Split(string(e.Row))
	t.Task, t.Steps = Task{ID: Text(row), Goal: goalOf(prompt)}, stepsOf(turns)
	r.Trajectories = append(r.Trajectories, t)
	for _, child := range e.Children {
		child.addTo(r, &Parent{t.ID, len(t.Steps)}) // the log does not say which step launched it
	}
}

func (e episode) trouble() Text {
	switch {
	case len(e.Errors) > 0:
		return Text(strings.Join(e.Errors, "\n"))
	case e.TimedOut:
		return "timed out"
	case e.Truncated:
		return "cut off at a limit on length"
	}
	return ""
}

// split counts the model's turns from the end, because a prompt may hold assistant messages too.
func (e episode) split() (prompt, turns []message) {
	first, left := len(e.Messages), e.Turns
	for i, m := range slices.Backward(e.Messages) {
		if m.Role == "assistant" && left > 0 {
			first, left = i, left-1
		}
	}
	return e.Messages[:first], e.Messages[first:]
}

func goalOf(prompt []message) Text {
	if len(prompt) == 1 {
		return prompt[0].Content
	}
	var parts []string
	for _, m := range prompt {
		parts = append(parts, m.Role+": "+string(m.Content))
	}
	return Text(strings.Join(parts, "\n\n"))
}

// stepsOf makes a step of each of the model's messages and what answered it.
func stepsOf(turns []message) []Step {
	var steps []Step
	for _, m := range turns {
		if m.Role != "assistant" {
			steps[len(steps)-1].add("output", string(m.Content))
			continue
		}
		thought, reply := string(m.Reasoning), string(m.Content)
		if before, after, closed := strings.Cut(reply, "</think>"); closed && thought == "" {
			thought, reply = strings.TrimPrefix(strings.TrimSpace(before), "<think>"), after
		}
		var s Step
		s.add("thought", strings.TrimSpace(thought))
		s.add("reply", strings.TrimLeft(reply, "\n"))
		for _, call := range m.Calls {
			s.add("call", fmt.Sprintf("%s(%s)", call.Function.Name, call.Function.Arguments))
		}
		steps = append(steps, s)
	}
	return steps
}
