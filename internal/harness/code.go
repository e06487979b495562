package harness

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/outline"
	"lockstep/internal/pyenv"
	"lockstep/internal/worker"
)

// code is the project's Python: first as its outline, and then, where it runs here, as it was imported.
type code struct {
	rewards, tools functions
	python         string
	pending        bool         // whether python still lacks the project's requirements
	prepared       bool         // whether installing them has been tried
	pool           *worker.Pool // outside the sandboxes; nil if nothing runs there
}

// functions are those of one file.
type functions struct {
	file     string // "" if the project has none, or no use for it
	list     []outline.Function
	byName   map[string]outline.Function
	complete bool     // false if there may be others
	imported []string // names that may be among those others
}

func newFunctions(file string, f outline.Functions) functions {
	byName := map[string]outline.Function{}
	for _, function := range f.List {
		byName[function.Name] = function
	}
	return functions{file: file, list: f.List, byName: byName, complete: f.Complete, imported: f.Imported}
}

func (f functions) exact() bool {
	return f.complete && !slices.ContainsFunc(f.list, func(f outline.Function) bool { return !f.Exact })
}

// confined reports whether all of the file runs in sandboxes. This machine then does not import it, and
// need not have its packages.
func (f functions) confined() bool {
	return f.exact() && len(f.list) > 0 && !slices.ContainsFunc(f.list, func(f outline.Function) bool { return !f.Sandbox })
}

func (o *opening) outlineCode(ctx context.Context) {
	var rewardsFile, toolsFile string
	if _, err := os.Lstat(o.path(worker.File)); err == nil && o.usesRewards() {
		rewardsFile = worker.File
	}
	if o.offersTools() {
		toolsFile = o.project.ToolsFile
	}
	o.code.rewards = functions{file: rewardsFile, complete: rewardsFile == ""}
	o.code.tools = functions{file: toolsFile, complete: toolsFile == ""}
	if rewardsFile == "" && toolsFile == "" || !o.findPython(ctx) {
		return
	}
	found, err := outline.Read(ctx, o.code.python, o.project.Dir, toolsFile)
	if err != nil {
		o.problems.Add("", err)
		return
	}
	o.code.tools = newFunctions(toolsFile, found.Tools)
	if rewardsFile != "" {
		o.code.rewards = newFunctions(rewardsFile, found.Rewards)
	}
	o.reportOutline(found)
	for _, file := range []string{rewardsFile, toolsFile} {
		if file != "" && o.project.Config.Samples() {
			o.noteMissingSecrets(o.path(file))
		}
	}
}

func (o *opening) findPython(ctx context.Context) bool {
	status, err := pyenv.Check(ctx, o.project.Dir)
	if err != nil {
		o.problems.Add("", err)
	}
	if status.Notice != "" && (o.static || !status.Pending) {
		o.notices = append(o.notices, status.Notice)
	}
	o.code.python, o.code.pending = status.Python, status.Pending
	return status.Python != ""
}

func (o *opening) reportOutline(found *outline.Outline) {
	matters := func(p outline.Problem) bool { return o.usesRewards() || !strings.HasPrefix(p.Position, worker.File) }
	for _, p := range found.Problems {
		if matters(p) {
			o.problems.Add(o.path(p.Position), errors.New(p.Text))
		}
	}
	for _, p := range found.Warnings {
		if matters(p) {
			o.notice("%s: %s", o.path(p.Position), p.Text)
		}
	}
}

// preparePython installs the project's requirements, once.
func (o *opening) preparePython(ctx context.Context) error {
	if o.code.prepared {
		return nil
	}
	python, err := pyenv.Prepare(ctx, o.project.Dir, o.output)
	o.code.python, o.code.prepared = cmp.Or(python, o.code.python), true
	return err
}

// importCode starts the workers outside the sandboxes, and takes their word over the outline's.
func (o *opening) importCode(ctx context.Context) {
	c := &o.code
	// Supervised rows need only the schemas.
	tools := c.tools.file != "" && !c.tools.confined() && (o.project.Config.Samples() || !c.tools.exact())
	rewards := c.rewards.file != "" && !c.rewards.confined()
	if !o.live() {
		if tools {
			o.checkPackages(ctx, c.tools.file)
		}
		if rewards {
			o.checkPackages(ctx, c.rewards.file)
		}
		return
	}
	if tools || rewards {
		err := o.preparePython(ctx)
		if err == nil {
			c.pool, err = worker.Start(ctx, o.workerOptions(tools, rewards))
		}
		if err != nil {
			o.problems.Add("", err)
			return
		}
	}
	c.tools.imported, c.rewards.imported = nil, nil
	if tools {
		c.tools = newFunctions(c.tools.file, toolsOf(c.pool))
	}
	if rewards {
		c.rewards = newFunctions(c.rewards.file, rewardsOf(c.pool))
	}
}

func toolsOf(pool *worker.Pool) outline.Functions {
	all := outline.Functions{Complete: true}
	for _, t := range pool.Tools() {
		all.List = append(all.List, outline.Function{
			Name: t.Name, Position: t.Position, Sandbox: t.Sandbox, Description: t.Description, Parameters: t.Parameters, Exact: true,
		})
	}
	return all
}

func rewardsOf(pool *worker.Pool) outline.Functions {
	all := outline.Functions{Complete: true}
	for _, name := range slices.Sorted(maps.Keys(pool.Functions())) {
		f := pool.Functions()[name]
		all.List = append(all.List, outline.Function{
			Name: name, Position: f.Position, Sandbox: f.Sandbox, Precondition: f.Precondition, Exact: true,
		})
	}
	return all
}

func (h *Harness) workerOptions(tools, rewards bool) worker.Options {
	limits := h.project.Config.Rollout
	o := worker.Options{
		Dir: h.project.Dir, Python: h.code.python, SkipRewards: !rewards,
		Timeout: limits.RewardTimeout, ToolTimeout: limits.ToolTimeout, Secrets: h.secrets.Values, Output: h.output,
		Blanker: h.secrets.InErrors,
	}
	if tools {
		o.ToolsFile = h.code.tools.file
	}
	return o
}

func (h *Harness) path(name string) string { return filepath.Join(h.project.Dir, name) }
