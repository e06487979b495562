package runlog

import (
	"cmp"
	"context"
	"math"
	"time"

	"lockstep/internal/metrics"
)

// Scan is one stretch of a search through rollouts.jsonl.
type Scan struct {
	Filter
	Descending bool
	Cursor     int64         // from an earlier Progress, or 0
	Limit      int           // of results
	Patience   time.Duration // after which it returns what it has
}

// Progress says how far a search has come.
type Progress struct {
	Cursor  int64   // where to go on, or 0 at the end
	Scanned float64 // the share of its steps' bytes
	Skipped int     // lines of this stretch that were damaged or too long
}

// Episodes returns those that a scan finds.
func (r *Run) Episodes(ctx context.Context, s Scan) ([]Summary, Progress, error) {
	found := []Summary{}
	progress, err := r.scan(ctx, s, func(episode *record, at line) bool {
		found = append(found, episode.summary(at.start))
		return true
	}, func() bool { return len(found) >= s.Limit })
	return found, progress, err
}

// Visit is a group that was sampled for some row.
type Visit struct {
	Step       int            `json:"step"`
	Group      int            `json:"group"`
	RewardMean metrics.Number `json:"reward_mean"`

	sum, scored metrics.Number
}

// Visits returns the groups whose episodes a scan finds. It never stops inside one.
func (r *Run) Visits(ctx context.Context, s Scan) ([]Visit, Progress, error) {
	visits := []Visit{}
	progress, err := r.scan(ctx, s, func(episode *record, _ line) bool {
		if n := len(visits); n == 0 || visits[n-1].Step != episode.Step || visits[n-1].Group != episode.Group {
			visits = append(visits, Visit{Step: episode.Step, Group: episode.Group})
		}
		v := &visits[len(visits)-1]
		if episode.Reward != nil {
			v.sum, v.scored = v.sum+*episode.Reward, v.scored+1
		}
		v.RewardMean = v.sum / v.scored
		return false
	}, func() bool { return len(visits) >= s.Limit })
	return visits, progress, err
}

// scan passes each match to take, which says whether the scan may pause right after that. It pauses
// once it is full or out of time.
func (r *Run) scan(ctx context.Context, s Scan, take func(*record, line) (mayPause bool), full func() bool) (Progress, error) {
	progress := Progress{Scanned: 1}
	deadline, filter := time.Now().Add(s.Patience), newMatcher(s.Filter)
	err := withLog(r.Folder, metrics.EpisodesFile, func(log *logFile) error {
		start, end := log.span(s.From, s.To)
		lines := log.forward(max(start, s.Cursor), end)
		if s.Descending {
			lines = log.backward(start, min(end, cmp.Or(s.Cursor, end)))
		}
		for next := range lines {
			mayPause := true
			if next.text == nil || filter.mayMatch(next.text) {
				var episode record
				if decode(next.text, &episode) != nil || episode.Step <= 0 {
					progress.Skipped++
				} else if filter.matches(&episode) {
					mayPause = take(&episode, next)
				}
			}
			if mayPause && (full() || time.Now().After(deadline) || ctx.Err() != nil) {
				progress.pause(next, start, end, s.Descending)
				break
			}
		}
		return ctx.Err()
	})
	return progress, err
}

func (p *Progress) pause(after line, start, end int64, descending bool) {
	cursor, done := after.end, after.end-start
	if descending {
		cursor, done = after.start, end-after.start
	}
	if done < end-start {
		p.Cursor, p.Scanned = cursor, float64(done)/float64(end-start)
	}
}

// StepOffset returns where in a run's rollouts.jsonl the episodes of a step or any later one begin, or will.
func StepOffset(dir string, step int) (offset int64, err error) {
	err = withLog(dir, metrics.EpisodesFile, func(log *logFile) error {
		offset = log.seek(step)
		return nil
	})
	return offset, err
}

// LastStep returns that of the last episode in a run's rollouts.jsonl, or 0.
func LastStep(dir string) (step int, err error) {
	err = withLog(dir, metrics.EpisodesFile, func(log *logFile) error {
		for next := range log.backward(0, log.size) {
			if step = stepOf(next.text); step > 0 {
				break
			}
		}
		return nil
	})
	return step, err
}

// span returns the offsets between which the lines of some steps lie.
func (l *logFile) span(from, to int) (start, end int64) {
	if end = l.size; to > 0 && to < math.MaxInt {
		end = l.seek(to + 1)
	}
	if from > 0 {
		start = l.seek(from)
	}
	return start, end
}
