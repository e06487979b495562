package worker

import (
	_ "embed"

	"lockstep/internal/worker/python"
)

// Requests go to a worker's standard input and replies come from its standard output, a JSON line each.
// The first line holds the worker's own modules. Before any of the project's code runs, the worker
// moves both streams to other descriptors, and that code prints to standard error. Closing the input
// makes the supervisor kill everything.
const (
	protocolVersion = 2
	maxReplyBytes   = 4 * MaxResultBytes // a result triples at most when it is escaped
)

var (
	//go:embed python/bootstrap.py
	bootstrapSource string
	//go:embed python/lockstep_supervisor.py
	supervisorSource string
	//go:embed python/lockstep_source.py
	sourceSource string
	//go:embed python/lockstep_results.py
	resultsSource string
	//go:embed python/lockstep_calls.py
	callsSource string
	//go:embed python/lockstep_serve.py
	serveSource string
	//go:embed python/lockstep_contract.py
	contractSource string
	//go:embed python/lockstep_environment.py
	environmentSource string
)

// modules lists names and sources. The last has the main function.
func modules(l load) [][2]string {
	all := append(python.API(), [][2]string{
		{"lockstep_supervisor", supervisorSource},
		{"lockstep_source", sourceSource},
		{"lockstep_results", resultsSource},
		{"lockstep_calls", callsSource},
		{"lockstep_serve", serveSource},
	}...)
	if l.Class != nil {
		all = append(all, [2]string{"lockstep_contract", contractSource}, [2]string{"lockstep_environment", environmentSource})
	}
	return all
}

type request struct {
	ID    int         `json:"id"`
	Load  *load       `json:"load,omitempty"`
	Call  *invocation `json:"call,omitempty"`
	Check bool        `json:"check,omitempty"` // asks whether call ID has used up its time, and ends it if so
	Exit  bool        `json:"exit,omitempty"`
}

type load struct {
	File        string            `json:"file"`
	Source      []byte            `json:"source"`
	Tools       bool              `json:"tools"`
	Sandboxed   bool              `json:"sandboxed"`
	Secrets     map[string]string `json:"secrets"`
	ResultLimit int               `json:"result_limit"`
	Class       *Class            `json:"class,omitempty"`
}

type invocation struct {
	Name  string  `json:"name"`
	Limit float64 `json:"limit"` // seconds
	Seat  int     `json:"seat,omitempty"`
	Input string  `json:"input"` // JSON inside a string, so that what Python cannot parse costs this call only
}

// The kinds of reply. A request gets at most one of the last three.
const (
	kindStarted  = "started"  // the function is about to run
	kindWaiting  = "waiting"  // it awaits something, so the main thread is free
	kindExtended = "extended" // answers a check: the call has time left
	kindEnded    = "ended"    // from the supervisor: the worker is gone
	kindExpired  = "expired"  // answers a check: the call has been given up
	kindFailed   = "failed"
	kindDone     = "done"
)

type reply struct {
	Version int    `json:"version"`
	ID      int    `json:"id"`
	Kind    string `json:"kind"`

	Rewards map[string]Function `json:"rewards"`
	Tools   []Tool              `json:"tools"`
	Skipped []string            `json:"skipped"` // top-level statements that failed in a sandbox

	Score    float64 `json:"score"`
	Result   string  `json:"result"` // JSON
	Error    string  `json:"error"`
	Position string  `json:"position"`

	Remaining float64 `json:"remaining"` // seconds
	Stuck     bool    `json:"stuck"`     // the expired call could not be cancelled cleanly

	Status int    `json:"status"` // the exit status, or minus the signal
	Stack  string `json:"stack"`  // at the moment of a crash or a kill
}

func (r reply) final() bool {
	return r.Kind == kindDone || r.Kind == kindFailed || r.Kind == kindExpired
}
