package openai

import (
	"math"
	"slices"
)

// settings is what both routes can ask of a job.
type settings struct {
	model       string
	samples     int // of each prompt
	maxTokens   int
	temperature float32
	topP        float32
	topK        int
	seed        *int64
	stops       []string

	logprobs    bool
	top         int  // alternatives to each token
	scorePrompt bool // the prompts' tokens get logprobs too

	stream       bool
	includeUsage bool
}

const (
	noTokenLimit = math.MaxInt32
	// Some clients say "greedy" with a tiny temperature, which the engine would refuse.
	greedyBelow = 1e-6
)

// readSettings reads the parameters that the routes spell alike.
func readSettings(p *params) settings {
	s := settings{
		samples:     p.integer("n", 1, 1, maxChoices),
		temperature: p.number("temperature", 1, 0, 2),
		topP:        p.number("top_p", 1, 0, 1),
		topK:        max(0, p.integer("top_k", 0, -1, math.MaxInt32)),
		stops:       readStops(p),
		stream:      p.flag("stream", false),
	}
	if !p.read("model", &s.model, "a string") {
		p.refuse(invalid("model", "is required: GET /v1/models lists the names"))
	}
	if s.temperature < greedyBelow {
		s.temperature = 0
	}
	if s.topP == 0 { // the likeliest token alone; to the engine, 0 means all
		s.topK = 1
	}
	p.read("seed", &s.seed, "an integer of 64 bits")
	var streamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	}
	p.read("stream_options", &streamOptions, `an object like {"include_usage": true}`)
	s.includeUsage = streamOptions.IncludeUsage

	p.neutral("frequency_penalty", "0")
	p.neutral("presence_penalty", "0")
	p.neutral("repetition_penalty", "1")
	p.neutral("min_p", "0")
	p.neutral("logit_bias", "{}")
	p.neutral("response_format", `{"type": "text"}`)
	p.ignore("user")
	return s
}

func readStops(p *params) []string {
	value := p.take("stop")
	if value == nil {
		return nil
	}
	stops, ok := oneOrMore[string](value)
	if !ok || len(stops) > maxStops || slices.ContainsFunc(stops, func(s string) bool { return len(s) > maxStopBytes }) {
		p.refuse(invalid("stop", "must be a string of at most %d bytes, or a list of up to %d", maxStopBytes, maxStops))
	}
	return slices.DeleteFunc(stops, func(s string) bool { return s == "" })
}
