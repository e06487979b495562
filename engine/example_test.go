package engine_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"lockstep/engine"
	"lockstep/kernels/cpu"
	"lockstep/lora"
	"lockstep/model"
)

// openExample starts an engine on a tiny model with random weights. lockstep.Open does so for a real one.
func openExample() (e *engine.Engine, closeAll func()) {
	config, err := model.ReadConfig("../internal/fixture/testdata/qwen3/model")
	exitOn(err)
	device, err := cpu.Open(cpu.Options{Threads: 1})
	exitOn(err)
	e, err = engine.New(device, config, model.RandomWeights(0), engine.Limits{Context: 64})
	exitOn(err)
	return e, func() {
		e.Close()
		exitOn(device.Close())
	}
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Scoring a completion gives the very logprobs that it was sampled with.
func ExampleEngine_Score() {
	ctx := context.Background()
	e, closeAll := openExample()
	defer closeAll()

	prompt := []int32{1}
	completions, err := e.Sample(ctx, nil, engine.Request{Prompt: prompt, MaxTokens: 8, Temperature: 1})
	exitOn(err)
	scores, err := e.Score(ctx, nil, []engine.Datum{{Tokens: slices.Concat(prompt, completions[0].Tokens)}})
	exitOn(err)
	fmt.Println(len(scores[0]), "logprobs, equal in every bit:", slices.Equal(scores[0], completions[0].Logprobs))
	// Output: 8 logprobs, equal in every bit: true
}

// An adapter learns a sequence by heart.
func ExampleTrainer() {
	ctx := context.Background()
	e, closeAll := openExample()
	defer closeAll()
	weights, err := lora.New(e.Sites(), lora.Config{Rank: 8, Alpha: 16})
	exitOn(err)
	trainer, err := e.NewTrainer(ctx, weights)
	exitOn(err)

	data := []engine.Datum{{Tokens: []int32{1, 10, 20, 30}}}
	loss := engine.SumTokens(func(_, _ int, logp float64) (loss, dlogp float64) { return engine.CrossEntropy(logp, 1) })
	for range 20 {
		_, err = trainer.ForwardBackward(ctx, data, loss)
		exitOn(err)
		_, err = trainer.OptimStep(ctx, engine.AdamW{LearningRate: 0.01, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8})
		exitOn(err)
	}

	snapshot, err := trainer.Snapshot(ctx)
	exitOn(err)
	defer snapshot.Release()
	completions, err := e.Sample(ctx, snapshot, engine.Request{Prompt: []int32{1}, MaxTokens: 3})
	exitOn(err)
	fmt.Println(completions[0].Tokens)
	// Output: [10 20 30]
}
