package codegrep

import (
	"context"
	"encoding/json"
	"errors"

	"lockstep/agent"
)

const instructions = `The user describes a change to a repository. Find the existing files that have to be edited to make it; you cannot edit them.
When you know them, call finish with their paths from the repository's top, written like this: <file-list>["dir/one.py", "two.py"]</file-list>
A missing file lowers your score, and so does a needless one.`

type session struct {
	tree   *tree
	answer []string
}

// request holds the arguments of any of the functions.
type request struct {
	Path, Pattern string
	Recursive     bool
	Start, Lines  int
}

func (s *session) Offer() agent.Offer {
	param := func(name, kind, fallback string) agent.Param {
		p := agent.Param{Name: name, Schema: json.RawMessage(`{"type":"` + kind + `"}`)}
		if fallback != "" {
			p.Default = json.RawMessage(fallback)
		}
		return p
	}
	within, start := param("path", "string", `""`), param("start", "integer", "1")
	return agent.Offer{Instructions: instructions, Functions: []agent.Function{{
		Name:   "list_files",
		Doc:    "Lists a folder, one path a line, from entry number start. Folders end with a slash.",
		Params: []agent.Param{within, param("recursive", "boolean", "false"), start},
		Call:   call(s.tree.list),
	}, {
		Name:   "search",
		Doc:    "Finds the lines that match a regular expression, in a folder or a file, from match number start. Each is shown as path:line: text.",
		Params: []agent.Param{param("pattern", "string", ""), within, start},
		Call:   call(s.tree.search),
	}, {
		Name:   "read_file",
		Doc:    "Shows lines of a file, from line number start.",
		Params: []agent.Param{param("path", "string", ""), start, param("lines", "integer", "60")},
		Call:   call(s.tree.read),
	}}}
}

func call(function func(context.Context, request) (string, error)) func(context.Context, json.RawMessage) (any, error) {
	return func(ctx context.Context, arguments json.RawMessage) (any, error) {
		r := request{Start: 1, Lines: pageLines}
		if json.Unmarshal(arguments, &r) != nil || r.Start < 1 || r.Lines < 1 {
			return nil, errors.New("path and pattern are strings, recursive is a boolean, and start and lines are whole numbers from 1")
		}
		return function(ctx, r)
	}
}

func (s *session) Step(_ context.Context, a agent.Action) (agent.Outcome, error) {
	files, answered := answerIn(a)
	if !answered {
		return agent.Outcome{Rewards: map[string]float64{"success": 0}}, nil
	}
	outcome := agent.Outcome{Rewards: map[string]float64{"success": f1(files, s.answer)}, Done: true, Message: a.Message}
	if !a.Finished {
		outcome.Message = a.Text
	}
	return outcome, nil
}

func (s *session) Close() {}
