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

// kinds yields rows that stand for all, as far as their rewards, tools and sandboxes go.
func (o *opening) kinds(yield func(*project.Row) bool) {
	for row, err := range o.project.Kinds() {
		if err != nil {
			o.problems.Add("", err)
		} else if !yield(row) {
			return
		}
	}
}

// checkRows finds the names that lead nowhere, and the arguments that built-in rewards lack. It reads all
// rows only if there is something to report.
func (o *opening) checkRows() {
	checker := rowChecker{opening: o, builtIn: reward.Names(), explained: map[mistake]error{}}
	faulty := false
	for row := range o.kinds {
		if faulty = len(checker.faults(row)) > 0; faulty {
			break
		}
	}
	if !faulty {
		return
	}
	for row, err := range o.project.Rows() {
		if err != nil {
			o.problems.Add("", err)
			return
		}
		for _, fault := range checker.faults(row) {
			o.problems.Add(row.Position(), fault)
		}
	}
}

type rowChecker struct {
	*opening
	builtIn   []string
	explained map[mistake]error // finding the nearest name is slow, and a mistake is often in every row
}

type mistake struct {
	name string
	site *site // nil for a reward
}

func (c *rowChecker) explain(m mistake, explain func(name string) error) error {
	const mostKept = 1000
	err := c.explained[m]
	if err == nil {
		if err = explain(m.name); len(c.explained) < mostKept {
			c.explained[m] = err
		}
	}
	return err
}

func (c *rowChecker) faults(row *project.Row) (faults []error) {
	for _, name := range c.rewardsOf(row) {
		switch _, defined := c.code.rewards.byName[name]; {
		case defined || !c.code.rewards.complete || slices.Contains(c.code.rewards.imported, name):
		case !slices.Contains(c.builtIn, name):
			faults = append(faults, c.explain(mistake{name, nil}, c.unknownReward))
		default:
			if _, err := reward.NewGrader(name, row.Metadata); err != nil {
				faults = append(faults, fmt.Errorf("reward %s: %w", name, err))
			}
		}
	}
	s := c.sites[c.imageOf(row)]
	for _, name := range row.Tools {
		_, known := find(s.tools, name)
		if !known && s.complete && c.offersTools() && !slices.Contains(c.code.tools.imported, name) {
			faults = append(faults, c.explain(mistake{name, s}, s.unknownTool))
		}
	}
	if err := sandbox.CheckEnv(row.DockerEnv); err != nil {
		faults = append(faults, fmt.Errorf("docker_env: %w", err))
	}
	return faults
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
