package grpo_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/kernels/cpu"
	"lockstep/lora"
	"lockstep/model"
	"lockstep/model/chat"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func shortness(_ context.Context, messages []chat.Message) (float64, error) {
	return -float64(len(messages[len(messages)-1].Content)), nil
}

// The model here is tiny, with random weights. lockstep.Open gives the engine and the format of a real one.
func ExampleTrain() {
	ctx := context.Background()
	shape, err := model.ReadConfig("../internal/fixture/testdata/qwen3/model")
	exitOn(err)
	device, err := cpu.Open(cpu.Options{Threads: 1})
	exitOn(err)
	defer device.Close()
	e, err := engine.New(device, shape, model.RandomWeights(0), engine.Limits{Context: 128})
	exitOn(err)
	defer e.Close()
	format, err := chat.Load("../model/chat/testdata/chatml")
	exitOn(err)

	weights, err := lora.New(e.Sites(), lora.Config{Rank: 8, Alpha: 16})
	exitOn(err)
	trainer, err := e.NewTrainer(ctx, weights)
	exitOn(err)
	problems := grpo.ProblemList{{
		Messages: []chat.Message{{Role: "user", Content: "Hello."}},
		Grader:   grpo.Rewards{{Name: "shortness", Score: shortness}},
	}}
	config := grpo.DefaultConfig()
	config.MaxSteps, config.BatchSize, config.GroupSize, config.MaxTokens = 2, 1, 4, 8
	exitOn(grpo.Train(ctx, grpo.NewLearner(e, trainer), format, problems, config, func(s grpo.Step) error {
		fmt.Printf("step %d of %d: %d episodes, logprob gap %g\n", s.Number, s.Steps, s.Episodes, s.LogprobGap)
		return nil
	}))
	// Output:
	// step 1 of 2: 4 episodes, logprob gap 0
	// step 2 of 2: 4 episodes, logprob gap 0
}

// An answer that misses a precondition earns nothing, whatever its other rewards.
func ExampleRewards() {
	contains := func(part string) func(context.Context, []chat.Message) (float64, error) {
		return func(_ context.Context, messages []chat.Message) (float64, error) {
			if strings.Contains(messages[len(messages)-1].Content, part) {
				return 1, nil
			}
			return 0, nil
		}
	}
	rewards := grpo.Rewards{
		{Name: "format", Score: contains("Answer:"), Precondition: true},
		{Name: "correct", Score: contains("42")},
	}
	for _, answer := range []string{"Answer: 42", "Answer: 41", "42"} {
		grade := rewards.Grade(context.Background(), []chat.Message{{Role: "assistant", Content: answer}})
		fmt.Printf("%q earns %g\n", answer, grade.Total)
	}
	// Output:
	// "Answer: 42" earns 2
	// "Answer: 41" earns 1
	// "42" earns 0
}
