// Package project reads a project folder: config.yml, its overrides, and the rows of the data files.
//
// Invariants:
//   - A key or a row field is honoured, refused by name, or named in a notice. None is ignored, apart
//     from labels and a row's own extra fields.
//   - Every non-blank line of a data file becomes a row or a problem. No row is dropped or cut.
//   - One call reports all problems, each with its file and line.
//   - Nothing here writes a file or runs the project's code.
package project

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// ErrUsage marks an override that is not written as key=value.
var ErrUsage = errors.New("an override is written key=value, like trainer.max_steps=10")

// Options changes what Load reads.
type Options struct {
	// ConfigFile replaces config.yml. A relative path is tried from the working directory, then from
	// the project's folder.
	ConfigFile string
	Overrides  []string // key=value; the last one for a key wins
}

// Project is a validated project.
type Project struct {
	Dir     string
	Config  Config
	Train   []Row
	Eval    []Row    // from data.eval_file or data.val_split; nil without either
	Notices []string // what the user should know although the project can run
}

// Load reads the project in dir. Its error lists every problem, one a line. Unless the configuration
// could not be parsed at all, the project comes back beside that error with its good rows, so that
// further checks can add to the same report.
func Load(dir string, o Options) (*Project, error) {
	if dir == "" {
		dir = "."
	}
	var problems Problems
	s, err := readSettings(dir, o, &problems)
	if err != nil {
		return nil, err
	}
	p := &Project{Dir: dir, Config: s.config(dir), Notices: s.notices}
	p.readData(s, &problems)
	p.checkCode(&problems)
	return p, problems.Err()
}

func (p *Project) readData(s *settings, problems *Problems) {
	data := p.Config.Data
	before := problems.count
	p.Train = readRows(data.TrainFile, p.Config.DatasetType, problems)
	complete := problems.count == before
	switch {
	case data.EvalFile != "":
		p.Eval = readRows(data.EvalFile, p.Config.DatasetType, problems)
	case data.ValSplit > 0 && complete:
		p.Train, p.Eval = holdOut(p.Train, data.ValSplit, p.Config.Trainer.Seed)
	}
	if complete && data.BatchSize > len(p.Train) {
		s.fail("data.batch_size", "is %d, but %s leaves %d rows to train on: lower it or add rows",
			data.BatchSize, data.TrainFile, len(p.Train))
	}
	if leaked := alsoIn(p.Train, p.Eval); len(leaked) > 0 {
		p.Notices = append(p.Notices, fmt.Sprintf(
			"%d of %d held-out rows repeat the messages of a training row (the first is %s)",
			len(leaked), len(p.Eval), leaked[0].Position()))
	}
}

var toolDecorator = regexp.MustCompile(`(?m)^\s*@(\w+\.)*tool\b`)

// checkCode looks for files that would change a rollout under rnow without any key naming them.
func (p *Project) checkCode(problems *Problems) {
	if p.Config.DatasetType != RL {
		return
	}
	for _, name := range []string{"tools.py", "env.py"} {
		path := filepath.Join(p.Dir, name)
		if source, err := os.ReadFile(path); err == nil && toolDecorator.Match(source) {
			problems.Add(path, errors.New("tools are not supported yet: move this file away to train without them"))
		}
	}
	requirements := filepath.Join(p.Dir, "requirements.txt")
	if info, err := os.Stat(requirements); err == nil && info.Size() > 0 {
		p.Notices = append(p.Notices,
			requirements+" is not installed for you: install it in the project's .venv if rewards.py needs it")
	}
}
