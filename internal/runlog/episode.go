package runlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"lockstep/internal/metrics"
	"lockstep/model/tokenizer"
)

// The reasons for which an episode or a group is not given.
var (
	ErrNoEpisode = errors.New("there is no such rollout in this run")
	ErrRewound   = errors.New("this rollout is gone: the run was resumed from an earlier step")
	ErrTooLarge  = fmt.Errorf("this is more than %d MiB of rollouts.jsonl, which is the most that is shown at once", maxLine>>20)
)

// Episode is a line of rollouts.jsonl, with its offset, and with the text of each token if that can be told.
type Episode map[string]any

// Episode returns the line at offset, which must be of step unless that is 0.
func (r *Run) Episode(offset int64, step int, tokenizers *Tokenizers) (Episode, error) {
	var episode Episode
	err := withLog(r.Folder, metrics.EpisodesFile, func(log *logFile) error {
		for next := range log.forward(offset, offset+1) {
			if next.text == nil {
				return ErrTooLarge
			}
			if found := stepOf(next.text); found > 0 && (step == 0 || found == step) {
				episode = r.expand(next, tokenizers)
				return nil
			}
		}
		if step > 0 {
			return ErrRewound
		}
		return ErrNoEpisode
	})
	return episode, err
}

// Group returns the episodes that were compared with each other. Without tokenizers, it leaves out their
// sequences, which are most of their size, and says in "tokens" how many were sampled.
func (r *Run) Group(ctx context.Context, step, group int, tokenizers *Tokenizers) ([]Episode, error) {
	var episodes []Episode
	size := 0
	whole := Scan{Filter: Filter{From: step, To: max(step, 1), Group: &group}, Patience: time.Hour}
	_, err := r.scan(ctx, whole, func(episode *record, at line) bool {
		if episode.Step != step {
			return true
		}
		if tokenizers == nil {
			size += episode.messageBytes()
			episodes = append(episodes, withoutSequences(at.text, episode))
			episodes[len(episodes)-1]["offset"] = at.start
		} else if size += len(at.text); size <= maxLine {
			episodes = append(episodes, r.expand(at, tokenizers))
		}
		return true
	}, func() bool { return size > maxLine })
	switch {
	case err != nil:
		return nil, err
	case size > maxLine:
		return nil, ErrTooLarge
	case len(episodes) == 0:
		return nil, ErrNoEpisode
	}
	return episodes, nil
}

func (r *Run) expand(at line, tokenizers *Tokenizers) Episode {
	t, err := tokenizers.load(r.modelDir)
	episode := withPieces(at.text, t)
	episode["offset"] = at.start
	if err != nil {
		episode["tokens_notice"] = fmt.Sprintf("the tokenizer of %s cannot be read: %v", r.Model, err)
	}
	return episode
}

// fieldsOf keeps the values as they were written, so that keys stay in order and numbers keep their digits.
func fieldsOf(text []byte) (map[string]jsontext.Value, Episode) {
	var fields map[string]jsontext.Value
	_ = decode(text, &fields) // what is no object has no fields
	copied := make(Episode, len(fields))
	for key, value := range fields {
		copied[key] = json.RawMessage(value)
	}
	return fields, copied
}

func withoutSequences(trajectory []byte, decoded *record) Episode {
	fields, episode := fieldsOf(trajectory)
	delete(episode, "sequences")
	episode["tokens"] = decoded.sampled()
	var children []jsontext.Value
	if decode(fields["children"], &children) == nil && len(children) == len(decoded.Children) {
		changed := make([]Episode, len(children))
		for i, child := range children {
			changed[i] = withoutSequences(child, &decoded.Children[i])
		}
		episode["children"] = changed
	}
	return episode
}

func withPieces(trajectory []byte, t *tokenizer.Tokenizer) Episode {
	fields, episode := fieldsOf(trajectory)
	if t == nil {
		return episode
	}
	replaceEach := func(key string, change func([]byte) Episode) {
		var items []jsontext.Value
		if decode(fields[key], &items) == nil && len(items) > 0 {
			changed := make([]Episode, len(items))
			for i, item := range items {
				changed[i] = change(item)
			}
			episode[key] = changed
		}
	}
	replaceEach("children", func(child []byte) Episode { return withPieces(child, t) })
	replaceEach("sequences", func(text []byte) Episode {
		fields, sequence := fieldsOf(text)
		var tokens []int32
		if decode(fields["tokens"], &tokens) == nil {
			sequence["pieces"] = pieces(t, tokens)
		}
		return sequence
	})
	return episode
}

// pieces gives each character to the token that completes it.
func pieces(t *tokenizer.Tokenizer, tokens []int32) []string {
	texts, pending := make([]string, len(tokens)), ""
	for i, token := range tokens {
		pending += t.Bytes(token)
		whole := len(pending)
		for start := max(whole-utf8.UTFMax+1, 0); start < whole && i < len(tokens)-1; start++ {
			if !utf8.FullRuneInString(pending[start:]) {
				whole = start
			}
		}
		texts[i], pending = strings.ToValidUTF8(pending[:whole], "\uFFFD"), pending[whole:]
	}
	return texts
}

// Tokenizers keeps the one that was last used, since loading one takes a while and tens of megabytes.
// The zero value is ready.
type Tokenizers struct {
	mutex sync.Mutex
	dir   string
	last  *tokenizer.Tokenizer
}

func (c *Tokenizers) load(dir string) (_ *tokenizer.Tokenizer, err error) {
	if dir == "" {
		return nil, errors.New("run.json names no model_dir")
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.last == nil || c.dir != dir {
		c.dir = dir
		c.last, err = tokenizer.Load(dir)
	}
	return c.last, err
}
