package model_test

import (
	"fmt"
	"log"

	"lockstep/model"
)

// exampleFolder holds a Qwen3 of two layers, as Transformers saves one.
const exampleFolder = "../internal/fixture/testdata/qwen3/model"

func ExampleReadConfig() {
	config, err := model.ReadConfig(exampleFolder)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %d layers, heads %+v\n", config.Family, config.Layers, config.Heads)
	// Output: qwen3: 2 layers, heads {Query:2 KV:1 Dim:128}
}

// Query, key and value are one matmul, in which each has its own part of an adapter.
func ExampleConfig_Sites() {
	config, err := model.ReadConfig(exampleFolder)
	if err != nil {
		log.Fatal(err)
	}
	for _, projection := range config.Sites()[0] {
		fmt.Println(projection.Name, projection.In, projection.Out)
	}
	// Output:
	// model.layers.0.self_attn.q_proj 64 256
	// model.layers.0.self_attn.k_proj 64 128
	// model.layers.0.self_attn.v_proj 64 128
}
