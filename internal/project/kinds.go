package project

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"

	"lockstep/internal/reward"
)

const (
	maxKindBytes = 16 << 20 // for the kinds of one file
	kindBytes    = 1 << 10  // about what a kind costs beyond its text
	maxImages    = 100_000  // in one file; each is prepared before a run
)

// kinds holds the first row of each kind, without its text, so that few questions need the whole file read
// again. Rows are of a kind if they name the same rewards, tools and sandbox, and their metadata suits the
// same built-in rewards.
type kinds struct {
	seen     map[string]bool
	first    []*Row
	bytes    int
	overflow bool // there were too many to keep
	images   map[string]bool
}

func kindOf(r *Row, datasetType string) string {
	var key []byte
	add := func(mark byte, text string) {
		key = append(strconv.AppendInt(key, int64(len(text)), 10), mark)
		key = append(key, text...)
	}
	for _, name := range r.Rewards {
		add('r', name)
		if datasetType != RL {
			continue
		}
		if _, err := reward.NewGrader(name, r.Metadata); err != nil {
			add('!', "")
		}
	}
	if r.Tools != nil {
		add('T', "")
	}
	for _, name := range r.Tools {
		add('t', name)
	}
	if r.Docker != "" {
		add('d', r.Docker)
	}
	if r.DockerEnv != nil {
		for _, name := range slices.Sorted(maps.Keys(r.DockerEnv)) {
			add('e', name)
			add('=', r.DockerEnv[name])
		}
	}
	return string(key)
}

func (k *kinds) add(key string, r *Row) error {
	if k.seen[key] {
		return nil
	}
	if k.images == nil {
		k.seen, k.images = map[string]bool{}, map[string]bool{}
	}
	if r.Docker != "" {
		if k.images[r.Docker] = true; len(k.images) > maxImages {
			return fmt.Errorf("%s: the rows name more than the limit of %d images: split the file", r.Position(), maxImages)
		}
	}
	if k.bytes += kindBytes + 2*len(key) + len(r.Metadata); k.bytes > maxKindBytes {
		k.seen, k.first, k.overflow = nil, nil, true
		return nil
	}
	first := *r
	first.Messages, first.Text, first.Variables = nil, "", nil
	k.seen[key], k.first = true, append(k.first, &first)
	return nil
}

// Kinds yields, out of Rows, at least the first row with each combination of rewards, tools, image and
// environment, and the first of those whose metadata does not suit a built-in reward. They may lack their
// messages, text and variables. Unless nearly every row is different, it reads no file.
func (p *Project) Kinds() iter.Seq2[*Row, error] {
	return func(yield func(*Row, error) bool) {
		for _, rows := range p.files {
			if rows.file.kinds.overflow && !rows.yieldAll(yield) {
				return
			}
			for _, row := range rows.file.kinds.first {
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}
