package agent

import (
	"context"
	"encoding/json"
)

// Task is what an episode is asked to do. Its JSON is that of a row in Platoon's task files.
type Task struct {
	ID       string          `json:"id"`
	Goal     string          `json:"goal"`
	MaxSteps int             `json:"max_steps,omitempty"` // its own and its sub-agents'; 0 means DefaultMaxSteps
	Misc     json.RawMessage `json:"misc,omitempty"`      // an object for the environment; the model never sees it
}

// Env is a world in which tasks are played. It is used concurrently.
type Env interface {
	// Reset begins an episode. Its error ends that episode, unscored.
	Reset(ctx context.Context, t Task) (Session, error)
}

// Session is the state of one trajectory. The sessions of one rollout, and their functions, are never called
// concurrently, so they may share state without locks. Every call must return when its ctx ends.
type Session interface {
	// Offer is called once, first.
	Offer() Offer
	// Step is called after every turn of the model, once its code or calls have run. Its error ends the
	// trajectory, which keeps the rewards that it has.
	Step(ctx context.Context, a Action) (Outcome, error)
	// Close is always called, last, and after the Close of the session's children.
	Close()
}

// Offer is what the model is told at the start, and what it can do.
type Offer struct {
	Instructions string // for the system message
	Observation  string // follows the goal
	Functions    []Function
	Subagents    *Subagents // nil if there are none
}

// Function is something that the model can call: from Python, or as a tool. It runs outside the sandbox.
type Function struct {
	Name   string // a Python identifier, other than finish and launch_subagent
	Doc    string
	Params []Param
	// Call gets an object with every parameter and no other key, whose values are the model's and may be of any
	// type. It returns a value that encodes as JSON. The model reads its error and goes on; a panic ends the trajectory.
	Call func(ctx context.Context, arguments json.RawMessage) (any, error)
}

// Param is a parameter of a function. Those with a Default come last.
type Param struct {
	Name    string
	Schema  json.RawMessage // a JSON schema, which is shown to the model and not enforced; optional
	Default json.RawMessage // without one, the parameter is required
}

// Subagents offers launch_subagent.
type Subagents struct {
	Doc    string  // optional
	Params []Param // without any: goal, and max_steps=15
	// Fork returns a child's task and session, for arguments like those of [Function.Call]. The model reads its
	// error. The task's MaxSteps must be positive; if the parent cannot afford them, the session is just closed.
	Fork func(ctx context.Context, arguments json.RawMessage) (Task, Session, error)
}

// Action is what the model did in one step.
type Action struct {
	Text          string // its reply, without a reasoning model's <think> block
	Thought, Code string // with tools, Code spells out the calls
	Output, Error string // of the code or the calls
	Finished      bool   // it called finish; with tools, a reply without a call counts as that
	Message       string // what it finished with
	Last          bool   // the budget ends with this step
	Children      []Result
}

// Result is how a direct child did, which ended during a step.
type Result struct {
	Rewards map[string]float64
	Message string // what it finished with, or else why it ended
}

// Outcome is an environment's answer to an action.
type Outcome struct {
	Observation string // the model reads it after the action's output
	// Rewards are added up over names and steps. By convention, "success" is 1 for a task that was solved.
	Rewards map[string]float64
	Done    bool
	Message string // with Done, it becomes the finish message
}
