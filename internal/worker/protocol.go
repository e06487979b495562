package worker

import (
	_ "embed"
	"encoding/json"
)

// A worker has four descriptors beside the standard three, which belong to the project's code:
//
//	3  requests, a JSON line each; the first line holds the worker's own modules
//	4  replies, a JSON line for each request
//	5  the lifeline, whose closing makes the supervisor kill everything
//	6  the Python stack at the moment of a crash or a kill
const (
	protocolVersion = 1
	maxReplyBytes   = 1 << 20
)

var (
	//go:embed python/bootstrap.py
	bootstrapSource string
	//go:embed python/lockstep_api.py
	apiSource string
	//go:embed python/lockstep_supervisor.py
	supervisorSource string
	//go:embed python/lockstep_serve.py
	serveSource string
)

// modules lists names and sources, each after those that it imports.
func modules() [][2]string {
	return [][2]string{
		{"lockstep_api", apiSource},
		{"lockstep_supervisor", supervisorSource},
		{"lockstep_serve", serveSource},
	}
}

type request struct {
	ID   int   `json:"id"`
	Load *load `json:"load,omitempty"`
	Call *Call `json:"call,omitempty"`
}

type load struct {
	Source  []byte            `json:"source"`
	Secrets map[string]string `json:"secrets"`
}

// Call is one reward function applied to one conversation.
type Call struct {
	Name      string          `json:"name"`
	Messages  json.RawMessage `json:"messages"`  // a list
	Metadata  json.RawMessage `json:"metadata"`  // an object, or nil
	Variables json.RawMessage `json:"variables"` // likewise
}

type reply struct {
	Version   int                 `json:"version"`
	ID        int                 `json:"id"`
	Functions map[string]Function `json:"functions"`
	Value     float64             `json:"value"`
	Error     string              `json:"error"`
	Position  string              `json:"position"`
}

// Function describes a function marked with @reward.
type Function struct {
	Precondition bool    `json:"precondition"`
	Sandbox      bool    `json:"sandbox"`
	Timeout      float64 `json:"timeout"`  // seconds; 0 if the decorator sets none
	Position     string  `json:"position"` // like "rewards.py:12"
}
