package team

import (
	"context"
	"errors"
	"fmt"
	"time"

	"lockstep/internal/ranks"
)

// Team is one rank's view of its job. One goroutine at a time calls it, and all ranks make the same calls.
type Team struct {
	group    ranks.Group
	patience time.Duration
	blank    func(string) string
	waiting  func()

	ended  error // why no further round can take place
	agreed bool  // all ranks know that
}

// New returns the team of a group. A rank that has done its part of some work waits for the others for the length
// of patience. blank hides this machine's secrets in a failure that is sent to them.
func New(g ranks.Group, patience time.Duration, blank func(string) string) *Team {
	return &Team{group: g, patience: patience, blank: blank, waiting: func() {}}
}

// Rank returns this process's number, from 0.
func (t *Team) Rank() int {
	if t == nil {
		return 0
	}
	return t.group.Rank()
}

// Size returns the number of ranks.
func (t *Team) Size() int {
	if t == nil {
		return 1
	}
	return t.group.Size()
}

// Leads is true of rank 0, which keeps the job's files and speaks for it.
func (t *Team) Leads() bool { return t.Rank() == 0 }

// WhileWaiting has alive called about once a second while this rank waits for one that is still at work.
func (t *Team) WhileWaiting(alive func()) {
	if t != nil {
		t.waiting = alive
	}
}

// A state is the first byte of what a rank says in a round.
type state byte

const (
	ready   state = iota // a result may follow
	busy                 // with its part of some work
	stopped              // on request
	failed               // the reason follows
)

func (s state) with(rest []byte) []byte { return append([]byte{byte(s)}, rest...) }

// round returns what all ranks said, or why the team has ended.
func (t *Team) round(mine []byte) ([][]byte, error) {
	if t.ended != nil {
		return nil, t.ended
	}
	all, err := t.group.AllGather(context.Background(), mine)
	if err != nil {
		return nil, t.lose(err)
	}
	t.ended = ending(all)
	t.agreed = t.ended != nil
	return all, t.ended
}

// ending returns the first rank's failure, or else context.Canceled if any has stopped.
func ending(all [][]byte) (err error) {
	for rank, said := range all {
		switch state(said[0]) {
		case failed:
			return fmt.Errorf("rank %d: %s", rank, said[1:])
		case stopped:
			err = context.Canceled
		case ready, busy:
		}
	}
	return err
}

// lose ends the team if the transport has failed.
func (t *Team) lose(err error) error {
	t.ended = err
	return err
}

// meet returns once all ranks have come, and none of them to leave.
func (t *Team) meet(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return t.Leave(err)
	}
	_, err := t.round(ready.with(nil))
	return err
}

// Leave tells the others that this rank cannot go on, unless cause is nil or they know. It returns cause, or
// another rank's failure if cause is only a request to stop.
func (t *Team) Leave(cause error) error {
	if t == nil || cause == nil {
		return cause
	}
	if errors.Is(cause, context.Canceled) {
		_, err := t.round(stopped.with(nil))
		return err
	}
	_, _ = t.round(failed.with([]byte(t.blank(cause.Error())))) // cause says more than whatever else went wrong
	return cause
}

// Finish is a rank's last call, with the result of its work. It fails on all ranks if it does on one, and marks the
// error with [ranks.Agreed] if they all know.
func (t *Team) Finish(result error) error {
	if t == nil {
		return result
	}
	if result = t.Leave(result); result == nil {
		result = t.meet(context.Background())
	}
	if t.agreed {
		return ranks.Agreed(result)
	}
	return result
}
