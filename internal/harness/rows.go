package harness

import (
	"fmt"
	"slices"
	"strings"

	"lockstep/internal/project"
	"lockstep/internal/reward"
	"lockstep/internal/sandbox"
	"lockstep/internal/worker"
)

// checkRows finds the names that lead nowhere, and the arguments that built-in rewards lack.
func (o *opening) checkRows() {
	// Finding the nearest name is slow, and a mistake is often in every row.
	type mistake struct {
		name string
		site *site // nil for a reward
	}
	explained := map[mistake]error{}
	report := func(row *project.Row, m mistake, explain func() error) {
		if explained[m] == nil {
			explained[m] = explain()
		}
		o.problems.Add(row.Position(), explained[m])
	}
	builtIn := reward.Names()
	for row := range o.project.Rows() {
		for _, name := range o.rewardsOf(row) {
			switch _, defined := o.code.rewards.byName[name]; {
			case defined || !o.code.rewards.complete || slices.Contains(o.code.rewards.imported, name):
			case !slices.Contains(builtIn, name):
				report(row, mistake{name, nil}, func() error { return o.unknownReward(name) })
			default:
				if _, err := reward.NewGrader(name, row.Metadata); err != nil {
					o.problems.Add(row.Position(), fmt.Errorf("reward %s: %w", name, err))
				}
			}
		}
		s := o.sites[o.imageOf(row)]
		for _, name := range row.Tools {
			_, known := find(s.tools, name)
			if !known && s.complete && o.offersTools() && !slices.Contains(o.code.tools.imported, name) {
				report(row, mistake{name, s}, func() error { return s.unknownTool(name) })
			}
		}
		if err := sandbox.CheckEnv(row.DockerEnv); err != nil {
			o.problems.Add(row.Position(), fmt.Errorf("docker_env: %w", err))
		}
	}
}

func (h *Harness) rewardsOf(row *project.Row) []string {
	if !h.usesRewards() {
		return nil
	}
	return row.Rewards
}

func (o *opening) unknownReward(name string) error {
	if o.code.rewards.file == "" {
		return fmt.Errorf("reward %.60q is not built in, and the project has no %s: define it there, or use one of %s",
			name, worker.File, strings.Join(reward.Names(), ", "))
	}
	var names []string
	for _, f := range o.code.rewards.list {
		names = append(names, f.Name)
	}
	return fmt.Errorf("reward %.60q is neither built in nor marked @reward in %s: did you mean %s?",
		name, worker.File, project.Nearest(name, append(names, reward.Names()...)))
}

func (c *catalog) unknownTool(name string) error {
	if len(c.tools) == 0 {
		return fmt.Errorf("the row lists the tool %.60q, but the project has none: mark one @tool in tools.py, or set rollout.mcp_url", name)
	}
	return fmt.Errorf("tool %.60q is neither marked @tool nor on an MCP server: did you mean %.60q?",
		name, project.Nearest(name, namesOf(c.tools)))
}
