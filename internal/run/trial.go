package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/console"
	"lockstep/internal/project"
	"lockstep/internal/schedule"
	"lockstep/model/chat"
)

// TestOptions says which rows `lockstep test` rolls out, and how they are shown.
type TestOptions struct {
	All     bool
	Entries []int // unless All: rows of the training file, from 0
	Count   int   // without either: so many rows, chosen by trainer.seed
	NoTools bool
	JSON    bool
	Width   int // the most characters of a text that are shown; 0 means all
}

// choose returns the rows to roll out, as prompts.
func (o TestOptions) choose(p *project.Project, problems *project.Problems) *project.Rows {
	all := p.Entries()
	if all.Len() == 0 {
		return nil
	}
	var chosen []int
	for _, entry := range o.entries(all.Len(), p.Config.Trainer.Seed) {
		if entry >= all.Len() {
			problems.Add("", fmt.Errorf("--entry %d: %s has entries 0 to %d", entry, all.File(), all.Len()-1))
			continue
		}
		chosen = append(chosen, entry)
	}
	return all.Pick(chosen, func(row *project.Row) {
		if o.NoTools {
			row.Tools = []string{}
		}
		if last := lastAssistant(row.Messages); p.Config.DatasetType == project.SFT && last >= 0 {
			row.Messages = row.Messages[:last]
		}
	})
}

// entries repeats no row until all have been chosen.
func (o TestOptions) entries(rows int, seed uint64) []int {
	if !o.All && len(o.Entries) > 0 {
		return o.Entries
	}
	order := rand.New(rand.NewPCG(seed, 0)).Perm(rows)
	if o.All {
		slices.Sort(order)
		return order
	}
	return slices.Repeat(order[:min(rows, o.Count)], (o.Count+rows-1)/rows)[:o.Count]
}

// Test rolls out each chosen row once, stores the rollouts in the project and writes them to out. It is an
// error if one failed. The job was prepared with TestOptions.
func (j *Job) Test(ctx context.Context, e Engine, out io.Writer) error {
	policy, err := e.start(ctx)
	if err != nil {
		return err
	}
	defer policy.Release()
	folder, err := newRolloutFolder(j.dir)
	if err != nil {
		return err
	}
	defer removeIfEmpty(folder)
	rollouts, err := j.rollOut(ctx, policy, folder)
	if err != nil {
		return err
	}
	failed := 0
	for i, r := range rollouts {
		if !r.Success {
			failed++
		}
		if err := j.show(out, r, i, len(rollouts)); err != nil {
			return err
		}
	}
	j.console.Printf("%ssaved in %s", meanReward(rollouts), folder)
	if failed > 0 {
		return fmt.Errorf("%d of %d rollouts failed", failed, len(rollouts))
	}
	return nil
}

func (j *Job) show(out io.Writer, r rollout, index, count int) error {
	if j.test.JSON {
		return console.WriteJSON(out, r)
	}
	_, err := io.WriteString(out, r.transcript(index+1, count, j.test.Width))
	return err
}

// rollOut stores each rollout as it ends, so that an interrupt keeps those. If an error ends them all, the
// unfinished ones are stored as failed.
func (j *Job) rollOut(ctx context.Context, policy grpo.Policy, folder string) ([]rollout, error) {
	var rows []*project.Row
	for row, err := range j.heldOut.rows.All() {
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	rollouts := make([]rollout, len(rows))
	progress := j.console.Start("rolling out", len(rollouts), evalLineInterval).Uneven()
	defer progress.Close()
	var saveErr error
	done := 0
	keep := func(index int, episode grpo.Episode, cause error) {
		if ctx.Err() == nil && rollouts[index].ID == "" {
			rollouts[index] = j.newRollout(index, rows[index], episode, cause)
			saveErr = errors.Join(saveErr, rollouts[index].save(folder))
			done++
			progress.Update(done)
		}
	}
	if err := j.play(ctx, policy, folder, func(g grpo.Group) { keep(g.Problem, g.Episodes[0], nil) }); err != nil {
		for i, row := range rows {
			keep(i, grpo.Episode{Messages: row.Messages}, err)
		}
	}
	return rollouts, errors.Join(ctx.Err(), saveErr)
}

// play calls finished with an episode of each row, one call at a time.
func (j *Job) play(ctx context.Context, policy grpo.Policy, folder string, finished func(grpo.Group)) error {
	if j.samples() {
		settings := grpo.Evaluation{Rollout: j.rollout(), Seed: j.Config.Trainer.Seed, Progress: finished}
		settings.GroupSize = 1
		player := j.player(project.Eval{}, oneFolder(filepath.Join(folder, eventsDir)))
		_, err := grpo.Evaluate(ctx, policy, j.format, j.problems(j.heldOut, player), settings)
		return err
	}
	groups := make([]grpo.Group, j.heldOut.rows.Len())
	tasks, ctx := errgroup.WithContext(ctx)
	for i := range groups {
		tasks.Go(func() error {
			episode, err := j.continueText(ctx, policy, i)
			groups[i] = grpo.Group{Problem: i, Episodes: []grpo.Episode{episode}}
			return err
		})
	}
	if err := tasks.Wait(); err != nil {
		return err
	}
	for _, group := range groups {
		finished(group)
	}
	return nil
}

// continueText gives the model the first half of a midtrain row, and lets it write as much again.
func (j *Job) continueText(ctx context.Context, policy grpo.Policy, index int) (grpo.Episode, error) {
	pieces, err := j.heldOut.examples.Example(index)
	if err != nil {
		return grpo.Episode{}, err
	}
	r := j.rollout()
	tokens, last := pieces[0].Tokens, pieces[len(pieces)-1].Tokens
	end := last[len(last)-1:]
	prompt := tokens[:(len(tokens)+1)/2]
	completions, err := policy.Sample(ctx, engine.Request{
		Prompt:      prompt,
		Samples:     1,
		MaxTokens:   min(r.MaxTokens, len(tokens)-len(prompt)),
		Temperature: float32(r.Temperature),
		TopP:        float32(r.TopP),
		TopK:        r.TopK,
		Seed:        schedule.SamplingSeed(j.Config.Trainer.Seed, 0, index),
		Stop:        end,
	})
	if err != nil {
		return grpo.Episode{}, err
	}
	written, decode := completions[0], j.format.Tokenizer().Decode
	return grpo.Episode{
		Messages: []chat.Message{
			{Role: "text", Content: decode(prompt)},
			{Role: "assistant", Content: strings.TrimSuffix(decode(written.Tokens), decode(end))},
		},
		Sequences:    []grpo.Sequence{{Tokens: slices.Concat(prompt, written.Tokens)}},
		PromptTokens: len(prompt),
		Turns:        1,
		Truncated:    written.Truncated,
	}, nil
}
