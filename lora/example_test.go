package lora_test

import (
	"fmt"
	"log"
	"os"
	"slices"

	"lockstep/lora"
)

// exampleSites stands for a model's, which come from engine.Engine.Sites or model.Config.Sites.
var exampleSites = []lora.Site{
	{{Name: "model.layers.0.self_attn.o_proj", In: 64, Out: 32}},
	{{Name: "model.layers.0.mlp.down_proj", In: 128, Out: 32}},
}

func ExampleNew() {
	weights, err := lora.New(exampleSites, lora.Config{Rank: 4, Alpha: 8, Targets: []string{lora.Attention}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(weights.Layout.Parameters(), "parameters at scale", weights.Layout.Scale)
	fmt.Println("adapts the MLP:", weights.Layout.Adapts("model.layers.0.mlp.down_proj"))
	// Output:
	// 384 parameters at scale 2
	// adapts the MLP: false
}

// The folder is one that PEFT loads.
func ExampleWeights_Write() {
	dir, err := os.MkdirTemp("", "adapter")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	weights, err := lora.New(exampleSites, lora.Config{Rank: 4, Alpha: 8})
	if err != nil {
		log.Fatal(err)
	}
	if err := weights.Write(dir, "Qwen/Qwen3-0.6B"); err != nil {
		log.Fatal(err)
	}

	read, err := lora.Read(dir, exampleSites)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("rank", read.Layout.Config.Rank, "with the same values:", slices.Equal(read.Values, weights.Values))
	// Output: rank 4 with the same values: true
}
