package project

import (
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"
)

// NeedsTasks reports whether the rows to train on are the environment's own, which UseTasks brings.
func (p *Project) NeedsTasks() bool { return p.Config.Env.Name != "" && p.Config.Data.TrainFile == "" }

// UseTasks takes an environment's own tasks, each an object, for the rows. data.eval_file or data.val_split
// replaces those that it holds out. It may add notices, and lower data.batch_size.
func (p *Project) UseTasks(train, heldOut []json.RawMessage) error {
	var problems Problems
	p.Train = p.madeRows("train", train)
	p.entries = p.Train
	if data := p.Config.Data; data.EvalFile == "" && data.ValSplit == 0 {
		p.Eval = p.madeRows("eval", heldOut)
	}
	if len(train) == 0 {
		return fmt.Errorf("%s: env.name %s has no tasks of its own to train on: name a file of them as data.train_file",
			p.Position("env.name"), p.Config.Env.Name)
	}
	p.divide(&problems)
	p.noteLeaks(&problems)
	return problems.Err()
}

// madeRows gives tasks places like "number-search:train:12".
func (p *Project) madeRows(split string, tasks []json.RawMessage) *Rows {
	if len(tasks) == 0 {
		return nil
	}
	return &Rows{file: &dataFile{path: p.Config.Env.Name + ":" + split, made: tasks, seed: p.seed}, count: len(tasks)}
}

func (r *Rows) generated() bool { return r.file.made != nil }

func (f *dataFile) madeFingerprint(number int) uint64 { return maphash.Bytes(f.seed, f.made[number]) }

// task returns a row for its environment to read. A table has only text, and may hold misc so in any format.
func (p *rowParser) task(fields object) json.RawMessage {
	fields = slices.Clone(fields)
	for i, field := range fields {
		if !opensWith(field.value, '"') {
			continue
		}
		switch text := unquote(field.value); field.name {
		case "misc":
			var err error
			if fields[i].value, err = embedded(text); err != nil {
				p.fail("misc must hold JSON: %w", err)
			}
		case "max_steps":
			// pandas writes 10.0 in a column that has gaps.
			var steps float64
			if p.cells && json.Unmarshal([]byte(text), &steps) == nil {
				fields[i].value, _ = json.Marshal(steps) // what was read can be written
			}
		}
	}
	return fields.encode()
}
