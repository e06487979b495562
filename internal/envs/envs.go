package envs

import (
	"context"
	"encoding/json"
	"io"

	"lockstep/agent"
)

// Plugin is an environment together with its tasks.
type Plugin interface {
	agent.Env
	// Tasks returns the plugin's own tasks, for a project without data.train_file. They are the same every time.
	Tasks(ctx context.Context) (train, heldOut []agent.Task, err error)
	// ReadTask checks a row of a data file, in Platoon's shape or with the plugin's own columns.
	// The caller adds the file and line to an error, and names a task that has no ID.
	ReadTask(record json.RawMessage) (agent.Task, error)
	Defaults() Defaults
	Close() error
}

// Defaults holds the settings under env that apply where a project leaves them out.
type Defaults struct {
	Actions      string
	Reasoning    bool
	FilterErrors bool
	KeepTimedOut bool
}

// Options is what a plugin is opened with.
type Options struct {
	Dir      string          // the project's folder
	Settings json.RawMessage // env.options: an object, or empty
	Static   bool            // run none of the project's code, and fetch nothing
	Output   io.Writer       // gets notices; may be nil
}
