package project

import (
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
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
	Train   *Rows
	Eval    *Rows    // from data.eval_file or data.val_split; nil without either
	Notices []string // what the user should know although the project can run

	ToolsFile string // in Dir: "tools.py", "env.py", or "" without one

	entries  *Rows        // Train, before data.val_split took its share
	files    []*Rows      // of every data file that could be opened
	seed     maphash.Seed // of the rows' fingerprints
	position func(key string) string
	names    map[string]string // see Key
}

// Position returns where a dotted key was set, like "config.yml:12" or "command line". For a key that
// was not, it is the place of its section, or the file.
func (p *Project) Position(key string) string {
	if p.position == nil { // the project was not loaded from files
		return "config.yml"
	}
	return p.position(key)
}

// Rows reads every row that a run can use, once: for training, held out, and in the files of evals. An error
// ends it.
func (p *Project) Rows() iter.Seq2[*Row, error] {
	return func(yield func(*Row, error) bool) {
		for _, rows := range p.files {
			if !rows.yieldAll(yield) {
				return
			}
		}
	}
}

// Entries returns the rows of the training file, with those that data.val_split holds out.
func (p *Project) Entries() *Rows { return p.entries }

func (p *Project) rowsOf(path string) *Rows {
	for _, rows := range p.files {
		if rows.File() == path {
			return rows
		}
	}
	return nil
}

// Close closes the data files. No row can be read after it.
func (p *Project) Close() error {
	var err error
	for _, rows := range p.files {
		err = errors.Join(err, rows.file.close())
	}
	p.files = nil
	return err
}

// Load reads the project in dir. Its error lists every problem, one a line. Unless the configuration
// could not be parsed at all, the project comes back beside that error with its good rows, so that
// further checks can add to the same report. A project that comes back must be closed.
func Load(dir string, o Options) (*Project, error) {
	if dir == "" {
		dir = "."
	}
	var problems Problems
	s, err := readSettings(dir, o, &problems)
	if err != nil {
		return nil, err
	}
	p := &Project{Dir: dir, Config: s.config(dir), seed: maphash.MakeSeed(), position: s.position, names: s.names}
	p.findTools()
	p.readData(s, &problems)
	p.explain(s)
	return p, problems.Err()
}

func (p *Project) readData(s *settings, problems *Problems) {
	p.checkColumns(s)
	done := map[string]*Rows{} // a file is read once, however many keys name it
	read := func(path string) *Rows {
		if _, found := done[path]; !found && path != "" {
			if done[path] = p.readFile(path, problems); done[path] != nil {
				p.files = append(p.files, done[path])
			}
		}
		return done[path]
	}
	data := &p.Config.Data
	before := problems.count
	p.Train = read(data.TrainFile)
	p.entries = p.Train
	complete := problems.count == before && p.Train != nil
	p.Eval = read(data.EvalFile)
	for _, e := range p.Config.Evals {
		read(e.File)
	}
	if complete {
		p.divide(problems)
	}
	p.noteLeaks(problems)
}

// divide holds out data.val_split of the training rows, and fits the batch to the rest.
func (p *Project) divide(problems *Problems) {
	data := &p.Config.Data
	switch {
	case data.EvalFile != "" || data.ValSplit == 0:
	case p.Train.Len() == 1:
		problems.Add(p.Position("data.val_split"),
			fmt.Errorf("data.val_split needs two rows or more, but %s has one: add rows or remove the key", p.Train.File()))
	default:
		p.Train, p.Eval = holdOut(p.Train, data.ValSplit, p.Config.Trainer.Seed)
	}
	if data.BatchSize > p.Train.Len() {
		p.notice("%s is lowered from %d to %d, the number of rows to train on", p.Key("data.batch_size"), data.BatchSize, p.Train.Len())
		data.BatchSize = p.Train.Len()
	}
}

func (p *Project) noteLeaks(problems *Problems) {
	if leaked, line, err := alsoIn(p.Train, p.Eval); err != nil {
		problems.Add("", err)
	} else if leaked > 0 {
		p.notice("%d of %d held-out rows repeat a training row (the first is %s:%d)", leaked, p.Eval.Len(), p.Eval.File(), line)
	}
}
