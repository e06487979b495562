package run

import (
	"context"
	"encoding/json"

	"lockstep/grpo"
	"lockstep/internal/harness"
	"lockstep/internal/project"
	"lockstep/model/chat"
)

func (j *Job) problems(d dataset) []grpo.Problem {
	problems := make([]grpo.Problem, len(d.rows))
	for i := range d.rows {
		row := &d.rows[i]
		problems[i] = grpo.Problem{Name: row.Position(), Messages: row.Messages, Environment: rowEnvironment{j, row}}
	}
	return problems
}

// rowEnvironment has the tools and the rewards that a row names.
type rowEnvironment struct {
	job *Job
	row *project.Row
}

func (e rowEnvironment) Tools() json.RawMessage { return e.job.harness.Tools(e.row) }

func (e rowEnvironment) Start(context.Context) (grpo.Session, error) {
	return rowSession{e.job.harness.Start(e.row)}, nil
}

type rowSession struct{ *harness.Episode }

func (s rowSession) Grade(ctx context.Context, messages []chat.Message) grpo.Grade {
	result := s.Score(ctx, messages)
	return grpo.Grade{Rewards: result.Values, Total: result.Total, Errors: result.Errors}
}
