package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/console"
	"lockstep/internal/runs"
)

// Check writes to out what it can tell of the job of each model in model.path, and returns every problem.
// device returns the device that a job's settings ask for.
func Check(ctx context.Context, o Options, device func(*Job) Device, out io.Writer) error {
	o.Static, o.said = true, map[string]bool{}
	var problems []string
	for count := 1; o.model < count; o.model++ {
		j, err := Prepare(ctx, o)
		if j == nil {
			return err
		}
		count = len(j.Config.Models)
		memory, memoryErr := j.DescribeMemory(ctx, device(j))
		var writeErr error
		if text := strings.TrimSpace(j.Describe() + "\n" + memory); text != "" {
			_, writeErr = fmt.Fprintln(out, strings.Repeat("\n", min(o.model, 1))+console.Escape(text))
		}
		if err := errors.Join(err, j.blame(memoryErr), writeErr, j.Close()); err != nil {
			problems = appendNew(problems, strings.Split(err.Error(), "\n"))
		}
	}
	if len(problems) > 0 {
		return errors.New(strings.Join(problems, "\n"))
	}
	return nil
}

// appendNew leaves out what an earlier model has reported, as most problems are the project's.
func appendNew(known, lines []string) []string {
	return append(known, slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(known, line) })...)
}

// Each calls use with the job of each model in model.path, in turn, until one fails. All are checked first.
func Each(ctx context.Context, o Options, device func(*Job) Device, use func(*Job) error) error {
	o.said = map[string]bool{}
	count := 1
	for o.model = 0; o.model < count; o.model++ {
		err := withJob(ctx, o, func(j *Job) error {
			if count = len(j.Config.Models); count == 1 {
				return use(j)
			}
			_, err := j.DescribeMemory(ctx, device(j))
			return j.blame(err)
		})
		if err != nil || count == 1 {
			return err
		}
	}
	for o.model = 0; o.model < count; o.model++ {
		if err := withJob(ctx, o, func(j *Job) error { return j.blame(use(j)) }); err != nil {
			return err
		}
	}
	return nil
}

func withJob(ctx context.Context, o Options, use func(*Job) error) error {
	j, err := prepareInTurn(ctx, o)
	if err != nil {
		return err
	}
	err = use(j)
	_ = o.Team.Leave(err) // the others need not wait while workers end
	return errors.Join(err, j.Close())
}

// blame names the job's model in err, if there are several.
func (j *Job) blame(err error) error {
	if err == nil || len(j.Config.Models) < 2 {
		return err
	}
	return fmt.Errorf("%s: %w", j.Config.Models[j.modelIndex], err)
}

// modelLabel tells one model from the others of a list, as one path element. It is "" without a list.
func (j *Job) modelLabel(model int) string {
	models := j.Config.Models
	if len(models) < 2 {
		return ""
	}
	label := filepath.Base(models[model])
	for i, other := range models {
		if label == "." || label == ".." || i != model && strings.EqualFold(filepath.Base(other), label) {
			return fmt.Sprint(model+1, "-", label)
		}
	}
	return label
}

// Track opens the job's engines for the length of use, which `lockstep status` shows and `lockstep stop` cancels.
func (j *Job) Track(ctx context.Context, d Device, use func(context.Context, Engine) error) error {
	if j.team.Leads() {
		stoppable, r, err := j.begin(ctx, runs.Options{Kind: runs.Evaluation})
		if err != nil {
			return err
		}
		defer r.Close()
		ctx = stoppable
	}
	return j.WithEngine(ctx, d, func(e Engine) error { return use(ctx, e) })
}

func (j *Job) begin(ctx context.Context, o runs.Options) (context.Context, *runs.Run, error) {
	o.Name, o.Console = j.runName(j.modelIndex), j.console
	ctx, r, err := runs.Begin(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	j.console.Printf("%-10s %s%s", o.Kind, r.ID, unlessEmpty(" in ", r.Folder))
	if j.team != nil {
		j.console.Printf("%-10s %d; the memory and an evaluation's progress are those of rank 0", "ranks", j.team.Size())
	}
	return ctx, r, nil
}

func (j *Job) runName(model int) string { return j.Config.Name + unlessEmpty("-", j.modelLabel(model)) }

// Folder returns where [Job.Train] writes.
func (j *Job) Folder() string { return j.folder(j.target.Output, j.modelIndex) }

// folder returns the run folder of one of model.path's list.
func (j *Job) folder(output string, model int) string {
	if p := j.Config.Platoon; p != nil {
		output = cmp.Or(output, p.Folder)
	}
	if output == "" {
		return runs.DefaultFolder(j.dir, j.runName(model))
	}
	return filepath.Join(output, j.modelLabel(model))
}

// refuseHosted explains a name that means one of OpenAI's models to rnow.
func refuseHosted(name string) error {
	if _, err := os.Stat(name); err == nil || !strings.HasPrefix(name, "gpt-5") || strings.Contains(name, "/") {
		return nil
	}
	return fmt.Errorf("%s is a hosted model, and Lockstep runs only weights on this machine: "+
		"name a folder, a Hugging Face model or an earlier run", name)
}
