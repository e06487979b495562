package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"lockstep/agent"
)

// corridor is an environment in which the model walks to a door.
type corridor struct {
	byText bool // the model names a direction, and calls no function
}

// walker is one episode.
type walker struct {
	corridor
	door int // paces to the right
}

func tasks() []agent.Task {
	var all []agent.Task
	for _, door := range []int{-2, -1, 1, 2} {
		all = append(all, agent.Task{
			ID:       fmt.Sprint("door", door),
			Goal:     "Walk to the door.",
			MaxSteps: 3,
			Misc:     fmt.Appendf(nil, `{"door": %d}`, door),
		})
	}
	return all
}

func (c corridor) Reset(_ context.Context, t agent.Task) (agent.Session, error) {
	var misc struct{ Door int }
	if err := json.Unmarshal(t.Misc, &misc); err != nil {
		return nil, err
	}
	return &walker{c, misc.Door}, nil
}

func (w *walker) Offer() agent.Offer {
	if w.byText {
		return agent.Offer{Instructions: "Answer with one word: left or right.", Observation: w.view()}
	}
	return agent.Offer{Observation: w.view(), Functions: []agent.Function{{
		Name:   "walk",
		Doc:    `Take a pace "left" or "right".`,
		Params: []agent.Param{{Name: "direction", Schema: json.RawMessage(`{"type": "string"}`)}},
		Call: func(_ context.Context, arguments json.RawMessage) (any, error) {
			var a struct{ Direction string }
			if err := json.Unmarshal(arguments, &a); err != nil {
				return nil, err
			}
			return nil, w.walk(a.Direction)
		},
	}}}
}

// Step rewards where the model is, not what it says, so claiming success earns nothing.
func (w *walker) Step(_ context.Context, a agent.Action) (agent.Outcome, error) {
	if w.byText {
		_ = w.walk(strings.ToLower(strings.Trim(a.Text, " .\n"))) // any other answer wastes the step
	}
	if w.door == 0 {
		return agent.Outcome{Rewards: map[string]float64{"success": 1}, Done: true}, nil
	}
	return agent.Outcome{Observation: w.view()}, nil
}

func (w *walker) Close() {}

func (w *walker) walk(direction string) error {
	switch direction {
	case "left":
		w.door++
	case "right":
		w.door--
	default:
		return errors.New(`the direction is "left" or "right"`)
	}
	return nil
}

func (w *walker) view() string {
	if w.door < 0 {
		return "The door is to your left. Which way?"
	}
	return "The door is to your right. Which way?"
}
