package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"lockstep"
	"lockstep/internal/console"
	"lockstep/internal/ranks"
)

// spreadFlags are those of the commands whose work several ranks can share.
type spreadFlags struct {
	gpus    cardList
	timeout time.Duration
}

func (f *spreadFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(&f.gpus, "gpus", "share the work among these cards of this machine, such as 0,1,2,3")
	cmd.Flags().DurationVar(&f.timeout, "rank-timeout", ranks.DefaultTimeout, "end the job when a rank has waited so long for another")
}

// spread does this process's part of a command. work gets nil in a process that is alone, and is not
// called in the parent of --gpus. A rank that fails by itself ends the whole job.
func (f *spreadFlags) spread(ctx context.Context, log *console.Console, work func(context.Context, *ranks.Member) error) error {
	if f.timeout <= 0 {
		return usagef("--rank-timeout must be positive, such as 30m")
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	o := ranks.Options{Timeout: f.timeout, GPUs: nccl{}}
	var member *ranks.Member
	var err error
	switch cards := f.gpus.cards; {
	case ranks.IsChild():
		member, err = ranks.JoinSiblings(ctx, o, stop)
	case len(cards) == 0:
		member, err = ranks.Join(ctx, o)
	default:
		return onCards(ctx, log, cards, o, work)
	}
	if err != nil {
		return err
	}
	if member == nil {
		return work(ctx, nil)
	}
	runtime.GOMAXPROCS(member.Cores)
	return leave(member, log, work(ctx, member))
}

func onCards(ctx context.Context, log *console.Console, cards []int, o ranks.Options, work func(context.Context, *ranks.Member) error) error {
	if err := ranks.CheckCards(cards, o.GPUs); errors.Is(err, ranks.ErrCards) {
		return usageError{err}
	} else if err != nil {
		return err
	}
	if len(cards) == 1 {
		return work(ctx, ranks.OnCard(cards[0]))
	}
	code, err := ranks.Launch(ctx, cards, o)
	if err != nil {
		log.Printf("lockstep: %v", err)
	}
	if code != 0 {
		log.Flush()
		os.Exit(code)
	}
	return nil
}

// leave ends a rank whose work returned outcome. Rank 0 reports what all agreed on.
func leave(member *ranks.Member, log *console.Console, outcome error) error {
	if outcome != nil && !ranks.IsAgreed(outcome) {
		abort(member, log, outcome)
	}
	if err := member.Close(); err != nil {
		abort(member, log, errors.Join(outcome, err))
	}
	if member.Rank() != 0 {
		return nil
	}
	return outcome
}

func abort(member *ranks.Member, log *console.Console, err error) {
	code := exitFailure
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	} else if isUsage(err) {
		code = exitUsage
	}
	log.Printf("lockstep: rank %d: %v", member.Rank(), err)
	log.Flush()
	member.Abort(code)
}

// cardList is the value of --gpus.
type cardList struct {
	text  string
	cards []int
}

func (c *cardList) String() string { return c.text }
func (c *cardList) Type() string   { return "list" }

func (c *cardList) Set(text string) (err error) {
	c.text = text
	c.cards, err = ranks.ParseCards(text)
	return err
}

// nccl gives package ranks the GPUs.
type nccl struct{}

func (nccl) Count() (int, error)    { return lockstep.CountGPUs() }
func (nccl) NewID() ([]byte, error) { return lockstep.NewGPUGroupID() }

func (nccl) Join(ctx context.Context, id []byte, rank, size, gpu int, timeout time.Duration) (ranks.Group, error) {
	group, err := lockstep.JoinGPUGroup(ctx, lockstep.GPUGroupOptions{ID: id, Rank: rank, Size: size, GPU: gpu, Timeout: timeout})
	if err != nil {
		return nil, err
	}
	return group, nil
}
