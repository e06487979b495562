// This program teaches a small model to answer briefly, with a reward written in Go.
package main

import (
	"context"
	"log"
	"math"

	"lockstep"
	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/lora"
	"lockstep/model/chat"
)

const modelName = "HuggingFaceTB/SmolLM2-135M-Instruct"

func brevity(_ context.Context, messages []chat.Message) (float64, error) {
	answer := messages[len(messages)-1].Content
	return -math.Abs(float64(len(answer))-40) / 40, nil // best at 40 bytes
}

func main() {
	ctx := context.Background()
	limits := engine.Limits{Context: 128, StepTokens: 1024}
	model, err := lockstep.Open(ctx, modelName, lockstep.Options{Limits: limits, Log: log.Writer()})
	check(err)
	defer func() { check(model.Close()) }()
	format, err := model.Chat()
	check(err)
	weights, err := lora.New(model.Engine.Sites(), lora.Config{Rank: 8, Alpha: 16})
	check(err)
	trainer, err := model.Engine.NewTrainer(ctx, weights)
	check(err)

	var problems grpo.ProblemList
	for _, topic := range []string{"the sun", "a river", "bread", "a violin"} {
		problems = append(problems, grpo.Problem{
			Messages: []chat.Message{{Role: "user", Content: "What is " + topic + "?"}},
			Grader:   grpo.Rewards{{Name: "brevity", Score: brevity}},
		})
	}
	config := grpo.DefaultConfig()
	config.MaxSteps, config.MaxTokens, config.Optimizer.LearningRate = 15, 24, 1e-3
	check(grpo.Train(ctx, grpo.NewLearner(model.Engine, trainer), format, problems, config, func(s grpo.Step) error {
		log.Printf("step %d: reward %.2f, logprob gap %g", s.Number, s.RewardMean, s.LogprobGap)
		return nil
	}))

	weights, err = trainer.Weights(ctx)
	check(err)
	check(weights.Write("brief-adapter", modelName))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
