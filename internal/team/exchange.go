package team

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"slices"
	"time"
)

// pollInterval is how often a rank that is at work hears from the others.
const pollInterval = time.Second

// Gather has each rank do its work, and returns all results in the order of the ranks. The others' come through gob.
// If a rank leaves meanwhile, work's context is cancelled. work must not call the team.
func Gather[T any](ctx context.Context, t *Team, work func(context.Context) (T, error)) ([]T, error) {
	if t == nil {
		mine, err := work(ctx)
		return []T{mine}, err
	}
	var mine T
	encoded, err := t.gather(ctx, func(ctx context.Context) (_ []byte, err error) {
		if mine, err = work(ctx); err != nil {
			return nil, err
		}
		return encode(mine)
	})
	if err != nil {
		return nil, err
	}
	all := make([]T, t.Size())
	for rank := range all {
		if rank == t.Rank() {
			all[rank] = mine
		} else if all[rank], err = decode[T](encoded[rank]); err != nil {
			return nil, fmt.Errorf("reading what rank %d sent: %w", rank, err)
		}
	}
	return all, nil
}

// Exchange is [Gather] for values that are at hand.
func Exchange[T any](ctx context.Context, t *Team, mine T) ([]T, error) {
	return Gather(ctx, t, func(context.Context) (T, error) { return mine, nil })
}

// Do is [Gather] for work without a result.
func (t *Team) Do(ctx context.Context, work func(context.Context) error) error {
	_, err := Gather(ctx, t, func(ctx context.Context) (bool, error) { return true, work(ctx) })
	return err
}

func (t *Team) gather(ctx context.Context, work func(context.Context) ([]byte, error)) ([][]byte, error) {
	var mine []byte
	var failure error
	done := make(chan struct{})
	workCtx, cancel := context.WithCancel(ctx)
	defer func() { cancel(); <-done }()
	go func() {
		defer close(done)
		mine, failure = work(workCtx)
	}()
	results := make([][]byte, t.Size())
	for {
		select {
		case <-time.After(pollInterval):
			if err := t.collect(results, busy.with(nil)); err != nil {
				return nil, err
			}
		case <-done:
			if failure == nil {
				failure = ctx.Err()
			}
			if failure != nil {
				return nil, t.Leave(failure)
			}
			return results, t.await(ctx, results, mine)
		}
	}
}

// await sends this rank's result, once, and waits for those that are missing, or until ctx ends.
func (t *Team) await(ctx context.Context, results [][]byte, mine []byte) error {
	for began := time.Now(); ; mine = nil {
		if err := t.collect(results, ready.with(mine)); err != nil {
			return err
		}
		late := slices.IndexFunc(results, func(result []byte) bool { return result == nil })
		if late < 0 {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return t.Leave(err)
		}
		if time.Since(began) > t.patience {
			return t.Leave(fmt.Errorf("rank %d is still at work %v after rank %d finished its part: raise --rank-timeout if it needs longer",
				late, t.patience, t.Rank()))
		}
		t.waiting()
	}
}

// collect takes part in a round, and keeps the results that came in it.
func (t *Team) collect(results [][]byte, mine []byte) error {
	all, err := t.round(mine)
	for rank, said := range all {
		if state(said[0]) == ready && results[rank] == nil {
			results[rank] = said[1:]
		}
	}
	return err
}

// Announce returns rank 0's value on all ranks. The others' is ignored.
func Announce[T any](ctx context.Context, t *Team, value T) (T, error) {
	if t == nil {
		return value, nil
	}
	data, err := encode(value)
	if err == nil {
		data, err = t.Broadcast(ctx, data)
	}
	if err != nil || t.Leads() {
		return value, err
	}
	return decode[T](data)
}

// Broadcast returns rank 0's data, which may be gigabytes.
func (t *Team) Broadcast(ctx context.Context, data []byte) ([]byte, error) {
	if t == nil {
		return data, nil
	}
	if err := t.meet(ctx); err != nil {
		return nil, err
	}
	data, err := t.group.Broadcast(context.WithoutCancel(ctx), data)
	return data, t.lose(err)
}

// Sum adds count float32 values in the memory of each rank's device, in place.
func (t *Team) Sum(ctx context.Context, addr uintptr, count int) error {
	if t == nil {
		return nil
	}
	if err := t.meet(ctx); err != nil {
		return err
	}
	return t.lose(t.group.Sum(context.WithoutCancel(ctx), addr, count))
}

func encode(value any) ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(value)
	return data.Bytes(), err
}

func decode[T any](data []byte) (value T, err error) {
	err = gob.NewDecoder(bytes.NewReader(data)).Decode(&value)
	return value, err
}
