package grpo

import (
	"context"
	"encoding/json"
	"fmt"
	"math"

	"lockstep/model/chat"
)

// Environment is the tools that a problem offers, and whatever state an episode needs for them. It is used
// concurrently.
type Environment interface {
	// Tools returns a JSON list of schemas in OpenAI's shape, or nil for none.
	Tools() json.RawMessage
	// Start begins an episode. Its error ends the run.
	Start(ctx context.Context) (Session, error)
}

// Session is one episode's use of an [Environment]: its calls in order, then Grade, and always Close.
type Session interface {
	// Call returns what the model reads as a tool's result; it reads an error's text too. The name and the
	// arguments, which are a JSON object, are the model's and may be anything. Call must return when ctx ends.
	Call(ctx context.Context, name string, arguments json.RawMessage) (string, error)
	Grader
	Close()
}

// callTool keeps a faulty tool from ending the run.
func callTool(ctx context.Context, s Session, call chat.Call) (result string, err error) {
	if call.Err != nil {
		return "", call.Err
	}
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the tool panicked: %v", value)
		}
	}()
	return s.Call(ctx, call.Name, call.Arguments)
}

// grade keeps a faulty grader from ending the run or spoiling its batch.
func grade(ctx context.Context, grader Grader, messages []chat.Message) (g Grade) {
	if grader == nil {
		return Grade{}
	}
	defer func() {
		if value := recover(); value != nil {
			g = unscored(fmt.Errorf("the grader panicked: %v", value))
		}
	}()
	g = grader.Grade(ctx, messages)
	g.refuseInfinity()
	return g
}

func unscored(why error) Grade { return Grade{Total: math.NaN(), Errors: []error{why}} }
