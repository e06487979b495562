package lockstep_test

import (
	"context"
	"fmt"
	"log"

	"lockstep"
	"lockstep/engine"
)

// tinyModel is a folder with two layers of random weights. A name such as "Qwen/Qwen3-0.6B" is downloaded.
const tinyModel = "internal/fixture/testdata/qwen3/model"

func ExampleOpen() {
	ctx := context.Background()
	model, err := lockstep.Open(ctx, tinyModel, lockstep.Options{Device: "cpu", Limits: engine.Limits{Context: 64}})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	completions, err := model.Engine.Sample(ctx, nil, engine.Request{Prompt: []int32{1, 2, 3}, Samples: 4, MaxTokens: 8, Temperature: 1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(completions), "completions of", len(completions[0].Tokens), "tokens from a", model.Engine.Config().Family)
	// Output: 4 completions of 8 tokens from a qwen3
}

func ExamplePlan() {
	options := lockstep.Options{Device: "cpu", Limits: engine.Limits{Memory: 1 << 30, Rank: 8}}
	plan, err := lockstep.Plan(context.Background(), tinyModel, options)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("context:", plan.Context)
	fmt.Println("within 1 GiB:", plan.Total() <= 1<<30)
	// Output:
	// context: 2048
	// within 1 GiB: true
}
