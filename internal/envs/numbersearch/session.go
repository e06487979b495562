package numbersearch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"lockstep/agent"
)

type session struct {
	target  int
	guessed bool // in this step
	found   bool
}

func (s *session) Offer() agent.Offer {
	return agent.Offer{Functions: []agent.Function{{
		Name:   "guess",
		Doc:    "Says whether the number is too low, too high or right. Call it once a step.",
		Params: []agent.Param{{Name: "number", Schema: json.RawMessage(`{"type": "integer"}`)}},
		Call:   s.guess,
	}}}
}

func (s *session) guess(_ context.Context, arguments json.RawMessage) (any, error) {
	if s.guessed {
		return nil, errors.New("this step has had its guess: make the next one in the next step")
	}
	var given struct {
		Number json.Number `json:"number"` // also takes "7", which small models write in tool calls
	}
	err := json.Unmarshal(arguments, &given)
	number, parseErr := given.Number.Float64()
	if err != nil || parseErr != nil || number != math.Trunc(number) {
		return nil, errors.New("number must be a whole number")
	}
	s.guessed = true
	switch target := float64(s.target); {
	case number < target:
		return "Too low.", nil
	case number > target:
		return "Too high.", nil
	}
	s.found = true
	return "Right.", nil
}

func (s *session) Step(context.Context, agent.Action) (agent.Outcome, error) {
	s.guessed = false
	if !s.found {
		return agent.Outcome{Rewards: map[string]float64{"success": 0}}, nil
	}
	return agent.Outcome{
		Rewards: map[string]float64{"success": 1},
		Done:    true,
		Message: fmt.Sprintf("The number was %d.", s.target),
	}, nil
}

func (*session) Close() {}
