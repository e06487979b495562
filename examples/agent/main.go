// This program trains a model in an environment written in Go, and writes the episodes' events.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"lockstep"
	"lockstep/agent"
	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/lora"
)

func main() {
	modelName := flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a model's name or folder")
	actions := flag.String("actions", "text", "text, or for a larger model, tools or code")
	steps := flag.Int("steps", 10, "training steps")
	flag.Parse()

	ctx := context.Background()
	player, err := agent.New(ctx, corridor{byText: *actions == "text"}, agent.Options{Actions: *actions, StepTimeout: 5 * time.Minute})
	check(err)
	player = player.WithEvents(func(step int) string { return fmt.Sprint("corridor-events/", step) })
	var problems grpo.ProblemList
	for _, task := range tasks() {
		problems = append(problems, player.Problem(task))
	}

	model, err := lockstep.Open(ctx, *modelName, lockstep.Options{Limits: engine.Limits{Context: 1024}, Log: log.Writer()})
	check(err)
	defer func() { check(model.Close()) }()
	format, err := model.Chat()
	check(err)
	weights, err := lora.New(model.Engine.Sites(), lora.Config{Rank: 8, Alpha: 16})
	check(err)
	trainer, err := model.Engine.NewTrainer(ctx, weights)
	check(err)

	config := grpo.DefaultConfig()
	config.MaxSteps, config.GroupSize, config.MaxTokens, config.Optimizer.LearningRate = *steps, 8, 64, 1e-3
	if *actions == "text" {
		config.MaxTokens = 1
	}
	check(grpo.Train(ctx, grpo.NewLearner(model.Engine, trainer), format, problems, config, func(s grpo.Step) error {
		log.Printf("step %d: reward %.2f, logprob gap %g", s.Number, s.RewardMean, s.LogprobGap)
		return nil
	}))

	weights, err = trainer.Weights(ctx)
	check(err)
	check(weights.Write("corridor-adapter", *modelName))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
