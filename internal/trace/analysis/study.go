package analysis

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"lockstep/internal/console"
)

const concurrentRequests = 4

// ExplainPairs gives each pair an analysis, and then clusters them by it.
func (m *Model) ExplainPairs(ctx context.Context, pairs []*Pair, log *console.Console) error {
	err := each(ctx, log, "explaining tasks", pairs, func(ctx context.Context, p *Pair) (err error) {
		p.Analysis, err = m.ExplainPair(ctx, p)
		return err
	})
	if err != nil {
		return err
	}
	return recluster(ctx, m, pairs, func(p *Pair, label string) { p.Cluster = label })
}

// Wanted says what a model should do for a report besides clustering it.
type Wanted struct{ Issues, Analyses bool }

// Study has the model go over a report. After a failure the report is still whole.
func (m *Model) Study(ctx context.Context, r *Report, wanted Wanted, log *console.Console) error {
	if wanted.Issues {
		if err := m.replaceIssues(ctx, r, log); err != nil {
			return err
		}
	}
	if wanted.Analyses {
		err := each(ctx, log, "explaining issues", r.Issues, func(ctx context.Context, i *Issue) (err error) {
			i.Analysis, err = m.ExplainIssue(ctx, i)
			return err
		})
		if err != nil {
			return err
		}
	}
	if r.Options.NoCluster {
		return nil
	}
	return recluster(ctx, m, r.Issues, func(i *Issue, label string) { i.Cluster = label })
}

func (m *Model) replaceIssues(ctx context.Context, r *Report, log *console.Console) error {
	var rollouts []*Group[*Issue]
	for n, i := range r.Issues {
		if n == 0 || r.Issues[n-1].Origin != i.Origin {
			rollouts = append(rollouts, &Group[*Issue]{})
		}
		last := rollouts[len(rollouts)-1]
		last.Members = append(last.Members, i)
	}
	err := each(ctx, log, "reading rollouts", rollouts, m.findIssues)
	r.Found -= len(r.Issues)
	r.Issues = r.Issues[:0]
	for _, g := range rollouts {
		r.Issues = append(r.Issues, g.Members...)
	}
	r.Found += len(r.Issues)
	return err
}

func recluster[T interface{ Note() string }](ctx context.Context, m *Model, items []T, set func(T, string)) error {
	var notes []string
	for _, item := range items {
		notes = append(notes, item.Note())
	}
	labels, err := m.Cluster(ctx, notes)
	for i, label := range labels {
		set(items[i], label)
	}
	return err
}

// each calls do for every item, a few at once, until one fails.
func each[T any](ctx context.Context, log *console.Console, label string, items []T, do func(context.Context, T) error) error {
	progress := log.Start(label, len(items), 10*time.Second)
	defer progress.Close()
	group, calls := errgroup.WithContext(ctx)
	group.SetLimit(concurrentRequests)
	var mu sync.Mutex
	done := 0
	for _, item := range items {
		if calls.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := do(calls, item); err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			done++
			progress.Update(done)
			return nil
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
