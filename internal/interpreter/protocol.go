package interpreter

import (
	_ "embed"
	"encoding/json"
)

// Each side waits for the other's JSON line: ours go to the program's standard input, and its come from its
// standard output. It moves both to other descriptors before any cell runs. Cells print to standard error,
// where a mark ends each one's output. A cell can reach all three, so no line is trusted.
const (
	maxCodeBytes     = 1 << 20
	maxArgumentBytes = 1 << 20 // as JSON
	maxOutputBytes   = 64 << 10
	maxErrorBytes    = 4 << 10
	maxBegun         = 1024                 // calls of async functions that have not ended
	maxLineBytes     = 4 * maxArgumentBytes // arguments double at most when they are escaped
)

var (
	//go:embed lockstep_cells.py
	cellsSource string
	//go:embed lockstep_loop.py
	loopSource string
)

type setup struct {
	Functions     []Function `json:"functions"`
	Seed          uint64     `json:"seed"`
	Mark          string     `json:"mark"`
	Loop          string     `json:"loop"` // compiled when a cell first needs it
	ArgumentLimit int        `json:"argument_limit"`
	ErrorLimit    int        `json:"error_limit"`
}

type cell struct {
	Code string `json:"code"`
}

// An answer is to a call, a begin or an await.
type answer struct {
	ID     int     `json:"id"`
	Result string  `json:"result,omitempty"` // JSON in a string, so that what Python cannot parse fails this call only
	Error  *string `json:"error,omitempty"`
}

func answerOf(id int, result json.RawMessage, err error) answer {
	if err != nil {
		text := err.Error()
		return answer{ID: id, Error: &text}
	}
	return answer{ID: id, Result: string(result)}
}

// The kinds of message from the program.
const (
	kindReady     = "ready"
	kindCall      = "call"
	kindBegin     = "begin"
	kindAwait     = "await"
	kindDone      = "done"
	kindExhausted = "exhausted" // its last words after a MemoryError
)

type message struct {
	Kind      string            `json:"kind"`
	Name      string            `json:"name"`
	Arguments string            `json:"arguments"` // a JSON object
	Error     string            `json:"error"`
	Places    map[string]string `json:"places"` // folders, and what to call them
}
