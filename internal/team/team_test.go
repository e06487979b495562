package team_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"lockstep/internal/ranks"
	"lockstep/internal/team"
)

// together returns how each of so many ranks ended.
func together(size int, patience time.Duration, work func(*team.Team) error) []error {
	results := make([]error, size)
	var all sync.WaitGroup
	for rank, group := range ranks.InProcess(size, time.Minute) {
		all.Go(func() {
			t := team.New(group, patience, strings.NewReplacer("hunter2", "***").Replace)
			results[rank] = t.Finish(work(t))
		})
	}
	all.Wait()
	return results
}

func untilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestDealtWorkComesBackInOrderOnEveryRank(t *testing.T) {
	for count := range 8 {
		for rank, err := range together(3, time.Minute, func(ranks *team.Team) error {
			shares, err := team.Exchange(t.Context(), ranks, ranks.Places(count))
			if all := team.Interleave(shares); !slices.Equal(all, []int{0, 1, 2, 3, 4, 5, 6}[:count]) {
				t.Errorf("rank %d has %v of %d places", ranks.Rank(), all, count)
			}
			return err
		}) {
			if err != nil {
				t.Errorf("rank %d: %v", rank, err)
			}
		}
	}
}

func TestBalanceEvensOutWhatDealingWouldNot(t *testing.T) {
	want := [][]int{{0, 3}, {1, 2}}
	together(2, time.Minute, func(ranks *team.Team) error {
		if got := ranks.Balance([]int{9, 2, 8, 1}); !slices.Equal(got, want[ranks.Rank()]) {
			t.Errorf("rank %d has %v", ranks.Rank(), got)
		}
		return nil
	})
}

func TestAFailureReachesRanksThatAreAtWork(t *testing.T) {
	t.Parallel()
	results := together(3, time.Minute, func(ranks *team.Team) error {
		if ranks.Rank() == 2 {
			return errors.New("the key hunter2 was refused")
		}
		return ranks.Do(t.Context(), untilCancelled)
	})
	for rank, err := range results[:2] {
		if !ranks.IsAgreed(err) || err.Error() != "rank 2: the key *** was refused" {
			t.Errorf("rank %d ended with %v", rank, err)
		}
	}
}

func TestOneRanksStopEndsAllBeforeASum(t *testing.T) {
	for rank, err := range together(3, time.Minute, func(ranks *team.Team) error {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		if ranks.Rank() == 1 {
			stop()
		}
		return ranks.Sum(ctx, 0, 1) // which would fault
	}) {
		if !ranks.IsAgreed(err) || !errors.Is(err, context.Canceled) {
			t.Errorf("rank %d ended with %v", rank, err)
		}
	}
}

func TestARankThatHasFinishedItsPartStillStopsTheOthers(t *testing.T) {
	t.Parallel()
	for rank, err := range together(2, 10*time.Second, func(ranks *team.Team) error {
		if !ranks.Leads() {
			return ranks.Do(t.Context(), untilCancelled)
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		ranks.WhileWaiting(stop)
		return ranks.Do(ctx, func(context.Context) error { return nil })
	}) {
		if !ranks.IsAgreed(err) || !errors.Is(err, context.Canceled) {
			t.Errorf("rank %d ended with %v", rank, err)
		}
	}
}

func TestARankThatNeverFinishesIsNamed(t *testing.T) {
	t.Parallel()
	for rank, err := range together(2, time.Millisecond, func(ranks *team.Team) error {
		return ranks.Do(t.Context(), func(ctx context.Context) error {
			if ranks.Leads() {
				return nil
			}
			return untilCancelled(ctx)
		})
	}) {
		if !ranks.IsAgreed(err) || !strings.Contains(err.Error(), "rank 1 is still at work") {
			t.Errorf("rank %d ended with %v", rank, err)
		}
	}
}
