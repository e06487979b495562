package main

import (
	"context"
	"io"

	"lockstep"
	"lockstep/internal/console"
	"lockstep/internal/ranks"
	"lockstep/internal/run"
	"lockstep/internal/team"
)

// rank is this process's part in a command that several can share.
type rank struct {
	member *ranks.Member // nil if no launcher gave it a place
	team   *team.Team    // nil if it is alone
	memory int           // its share of the machine's, once it is known to compute on the CPU beside others
}

// together returns the body of such a command. Only rank 0's console is shown.
func (f *spreadFlags) together(work func(context.Context, run.Options, *rank) error) func(context.Context, run.Options) error {
	return func(ctx context.Context, o run.Options) error {
		return f.spread(ctx, o.Console, func(ctx context.Context, m *ranks.Member) error {
			r := &rank{member: m}
			if m != nil && m.Size() > 1 {
				r.team = team.New(m, f.timeout, o.Console.Blank)
			}
			if o.Team = r.team; !r.team.Leads() {
				o.Console, o.Downloads = console.New(io.Discard), io.Discard
			}
			return r.team.Finish(work(ctx, o, r))
		})
	}
}

// each is run.Each on the rank's device.
func (r *rank) each(ctx context.Context, o run.Options, use func(*run.Job, run.Device) error) error {
	return run.Each(ctx, o, func(job *run.Job) run.Device { return r.device(job) }, func(job *run.Job) error {
		if err := r.agreeOnDevice(ctx, job); err != nil {
			return err
		}
		return use(job, r.device(job))
	})
}

func (r *rank) device(job *run.Job) jobDevice {
	d := newJobDevice(job)
	if r.member == nil {
		return d
	}
	d.GPU, d.memory = r.member.GPU, r.memory
	if r.member.OnlyGPU {
		d.Device = "cuda"
	}
	if d.Threads == 0 {
		d.Threads = r.member.Cores
	}
	if !r.team.Leads() {
		d.Log = nil
	}
	return d
}

// agreeOnDevice comes before any rank loads a model, so that all on a machine see the same free memory.
func (r *rank) agreeOnDevice(ctx context.Context, job *run.Job) error {
	if r.team == nil {
		return nil
	}
	var onGPU bool
	err := r.team.Do(ctx, func(context.Context) error {
		o := r.device(job).Options
		o.Log = nil // opening the model gives the same notices
		device, err := lockstep.OpenDevice(o)
		if err != nil {
			return err
		}
		info := device.Info()
		if onGPU = info.Kind != "cpu"; !onGPU && r.member.Neighbours > 1 {
			r.memory = info.Free / 10 * 9 / r.member.Neighbours // the engine would take nine tenths
		}
		return device.Close()
	})
	if err != nil {
		return err
	}
	return r.member.UseDevice(context.WithoutCancel(ctx), onGPU)
}
