package run

import (
	"context"
	"encoding/json"
	"fmt"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/harness"
	"lockstep/internal/project"
	"lockstep/model/chat"
)

// problems takes the player of a project with an environment, and nil otherwise.
func (j *Job) problems(d dataset, player *agent.Agent) grpo.Problems {
	return rowProblems{j, player, d.rows}
}

// rowProblems reads rows as they are sampled.
type rowProblems struct {
	job    *Job
	player *agent.Agent
	*project.Rows
}

func (p rowProblems) Problem(index int) (grpo.Problem, error) {
	row, err := p.Row(index)
	if err != nil {
		return grpo.Problem{}, err
	}
	if p.player != nil {
		task, err := p.job.env.task(row)
		if err != nil {
			return grpo.Problem{}, fmt.Errorf("%s: %w", row.Position(), err)
		}
		problem := p.player.Problem(task)
		problem.Name = row.Position()
		return problem, nil
	}
	return grpo.Problem{Name: row.Position(), Messages: row.Messages, Environment: rowEnvironment{p.job, row}}, nil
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
