package agent_test

import (
	"context"
	"fmt"
	"log"

	"lockstep/agent"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

// riddle is an environment with no state, so it can be its own session.
type riddle struct{ answer string }

func (r riddle) Reset(context.Context, agent.Task) (agent.Session, error) { return r, nil }

func (riddle) Offer() agent.Offer { return agent.Offer{Instructions: "Answer with one word."} }

func (r riddle) Step(_ context.Context, a agent.Action) (agent.Outcome, error) {
	if a.Text != r.answer {
		return agent.Outcome{Observation: "No. Try again."}, nil
	}
	return agent.Outcome{Rewards: map[string]float64{"success": 1}, Done: true}, nil
}

func (riddle) Close() {}

func Example() {
	ctx := context.Background()
	player, err := agent.New(ctx, riddle{answer: "piano"}, agent.Options{Actions: "text"})
	if err != nil {
		log.Fatal(err)
	}
	problem := player.Problem(agent.Task{ID: "keys", Goal: "What has keys but opens no lock?", MaxSteps: 3})

	// grpo.Train and grpo.Evaluate take such problems. Here a script plays the model's part.
	guesses := []string{"map", "piano"}
	episode, err := scripted.Play(ctx, problem, func([]chat.Message) (guess string) {
		guess, guesses = guesses[0], guesses[1:]
		return guess
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("reward", episode.Total, "after", episode.Turns, "turns")
	// Output: reward 1 after 2 turns
}
