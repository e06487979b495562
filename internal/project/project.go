// Package project reads a project folder: config.yml, its overrides, and the rows of the data files.
//
// Invariants:
//   - A key or a row field is honoured, refused by name, or named in a notice. None is ignored, apart
//     from labels and a row's own extra fields.
//   - Every non-blank line of a data file becomes a row or a problem. No row is dropped or cut.
//   - One call reports all problems, each with its file and line.
//   - The address of an MCP server appears in no message, and only its host in a marshalled Config.
//   - Nothing here writes a file or runs the project's code.
package project

import (
	"errors"
	"iter"
	"maps"
	"slices"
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

	ToolsFile string // in Dir: "tools.py", "env.py", or "" without one

	files    map[string][]Row // the rows of every data file, by path
	position func(key string) string
}

// Position returns where a dotted key was set, like "config.yml:12" or "command line". For a key that
// was not, it is the place of its section, or the file.
func (p *Project) Position(key string) string {
	if p.position == nil { // the project was not loaded from files
		return "config.yml"
	}
	return p.position(key)
}

// Rows yields every row that a run can use, once: for training, held out, and in the files of evals.
func (p *Project) Rows() iter.Seq[*Row] {
	return func(yield func(*Row) bool) {
		sets := [][]Row{p.Train}
		if p.Config.Data.EvalFile != p.Config.Data.TrainFile {
			sets = append(sets, p.Eval)
		}
		for _, path := range slices.Sorted(maps.Keys(p.files)) {
			if path != p.Config.Data.EvalFile && path != p.Config.Data.TrainFile {
				sets = append(sets, p.files[path])
			}
		}
		for _, rows := range sets {
			for i := range rows {
				if !yield(&rows[i]) {
					return
				}
			}
		}
	}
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
	p := &Project{Dir: dir, Config: s.config(dir), files: map[string][]Row{}, position: s.position}
	p.findTools()
	p.readData(s, &problems)
	p.explain(s)
	return p, problems.Err()
}

func (p *Project) readData(s *settings, problems *Problems) {
	data := &p.Config.Data
	before := problems.count
	p.Train = p.read(data.TrainFile, problems)
	complete := problems.count == before
	switch {
	case data.EvalFile != "":
		p.Eval = p.read(data.EvalFile, problems)
	case data.ValSplit == 0 || !complete:
	case len(p.Train) == 1:
		s.fail("data.val_split", "needs two rows or more, but %s has one: add rows or remove the key", data.TrainFile)
	default:
		p.Train, p.Eval = holdOut(p.Train, data.ValSplit, p.Config.Trainer.Seed)
	}
	for _, e := range p.Config.Evals {
		if e.File != "" {
			p.read(e.File, problems)
		}
	}
	if complete && data.BatchSize > len(p.Train) {
		p.notice("data.batch_size is lowered from %d to %d, the number of rows to train on", data.BatchSize, len(p.Train))
		data.BatchSize = len(p.Train)
	}
	if leaked := alsoIn(p.Train, p.Eval); len(leaked) > 0 {
		p.notice("%d of %d held-out rows repeat a training row (the first is %s)", len(leaked), len(p.Eval), leaked[0].Position())
	}
}

// read parses a file once, however many keys name it.
func (p *Project) read(path string, problems *Problems) []Row {
	if rows, done := p.files[path]; done {
		return rows
	}
	rows, misspelt := readRows(path, p.Config.DatasetType, problems)
	for _, m := range misspelt {
		p.notice("%s", m)
	}
	p.files[path] = rows
	return rows
}
