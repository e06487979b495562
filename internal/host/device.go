package host

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// movable is an adapter that can be on the device or off it. Its methods are called one at a time, and only
// while no call uses it.
type movable interface {
	upload() error
	// evict frees the device's memory, and keeps all that upload needs.
	evict()
	// free frees the device's memory for good.
	free()
}

// tenant is an adapter's claim on the device. The device's lock guards it.
type tenant struct {
	adapter  movable
	bytes    int
	trainer  bool
	lastUsed atomic.Int64

	present bool
	moving  bool // on or off, with the lock released
	leaving bool // its room is wanted, so new calls wait
	users   int
	waiters []chan error
}

// device divides the engine's adapter memory. One goroutine moves the adapters, so a call that gives up never
// leaves a move half done, and all the calls that wait for an adapter start together and share batches.
type device struct {
	limit   int
	stopped chan struct{}

	mutex     sync.Mutex
	changed   sync.Cond
	closed    bool
	used      int
	present   []*tenant
	queue     []*tenant // those with waiters, in the order in which they asked
	clock     int64
	uploads   int
	evictions int
}

func newDevice(limit int) *device {
	d := &device{limit: limit, stopped: make(chan struct{})}
	d.changed.L = &d.mutex
	go d.serve()
	return d
}

// use runs work while t is on the device.
func (d *device) use(ctx context.Context, t *tenant, work func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	answer := d.ask(t)
	var err error
	select {
	case err = <-answer:
	case <-ctx.Done():
		if d.withdraw(t, answer) {
			return ctx.Err()
		}
		err = <-answer
	}
	if err != nil {
		return err
	}
	defer d.leave(t)
	return work()
}

// ask returns a channel that gets nil once the caller counts as a user of t, or else an error.
func (d *device) ask(t *tenant) chan error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	answer := make(chan error, 1)
	t.waiters = append(t.waiters, answer)
	switch {
	case d.closed:
		d.answer(t, ErrClosed)
	case t.present && !t.leaving:
		d.answer(t, nil)
	case len(t.waiters) == 1:
		d.queue = append(d.queue, t)
		d.changed.Broadcast()
	}
	return answer
}

// answer ends the wait of all who wait for t.
func (d *device) answer(t *tenant, err error) {
	for _, waiter := range t.waiters {
		if err == nil {
			t.users++
		}
		waiter <- err
	}
	t.waiters = nil
	d.queue = without(d.queue, t)
}

// withdraw ends a wait, and reports whether it was still unanswered.
func (d *device) withdraw(t *tenant, answer chan error) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if !slices.Contains(t.waiters, answer) {
		return false
	}
	if t.waiters = without(t.waiters, answer); len(t.waiters) == 0 {
		d.queue = without(d.queue, t)
		d.changed.Broadcast()
	}
	return true
}

func (d *device) leave(t *tenant) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.touch(t)
	if t.users--; t.users == 0 {
		d.changed.Broadcast()
	}
}

func (d *device) touch(t *tenant) {
	d.clock++
	t.lastUsed.Store(d.clock)
}

// adopt takes in a sampler that is on the device already, if that makes nobody wait. It reports whether it did.
func (d *device) adopt(t *tenant) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.touch(t)
	if len(d.queue) > 0 {
		return false
	}
	for d.used+t.bytes > d.limit {
		idle := d.oldest(func(other *tenant) bool { return other.users == 0 && !other.trainer })
		if idle == nil {
			return false
		}
		idle.adapter.evict() // which for a sampler never waits
		d.evictions++
		d.remove(idle)
	}
	d.used += t.bytes
	d.add(t)
	return true
}

// discard frees t, which no call uses or waits for.
func (d *device) discard(t *tenant) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for t.moving {
		d.changed.Wait()
	}
	if t.present {
		d.move(t, t.adapter.free)
		d.remove(t)
	}
}

func (d *device) serve() {
	defer close(d.stopped)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for !d.closed {
		if len(d.queue) == 0 {
			d.changed.Wait()
			continue
		}
		next := d.queue[0]
		if d.makeRoom(next) {
			d.answer(next, d.upload(next))
		}
		d.letStay()
	}
}

// makeRoom evicts others until t fits. It returns false if t is no longer wanted.
func (d *device) makeRoom(t *tenant) bool {
	for !d.closed && len(d.queue) > 0 && d.queue[0] == t {
		if d.used+t.bytes <= d.limit {
			return true
		}
		if idle := d.oldest(func(other *tenant) bool { return other.users == 0 }); idle != nil {
			idle.leaving = true
			d.move(idle, idle.adapter.evict)
			d.evictions++
			d.remove(idle)
			continue
		}
		d.askToLeave(d.used + t.bytes - d.limit)
		d.changed.Wait()
	}
	return false
}

// askToLeave stops new calls on busy adapters of so many bytes. Without that, calls that overlap could keep
// their adapter on the device for ever.
func (d *device) askToLeave(bytes int) {
	for _, t := range d.present {
		if t.leaving || t.moving {
			bytes -= t.bytes
		}
	}
	for bytes > 0 {
		t := d.oldest(func(t *tenant) bool { return !t.leaving })
		t.leaving = true
		bytes -= t.bytes
	}
}

// letStay opens the adapters again whose room was not needed after all.
func (d *device) letStay() {
	for _, t := range d.present {
		t.leaving = false
		d.answer(t, nil)
	}
}

func (d *device) upload(t *tenant) (err error) {
	d.used += t.bytes
	d.move(t, func() { err = t.adapter.upload() })
	if err != nil {
		d.used -= t.bytes
		return err
	}
	d.uploads++
	d.touch(t)
	d.add(t)
	return nil
}

// move runs work, which may wait for the engine, without the lock.
func (d *device) move(t *tenant, work func()) {
	t.moving = true
	d.mutex.Unlock()
	work()
	d.mutex.Lock()
	t.moving = false
	d.changed.Broadcast()
}

func (d *device) add(t *tenant) {
	t.present = true
	d.present = append(d.present, t)
}

func (d *device) remove(t *tenant) {
	t.present, t.leaving = false, false
	d.present = without(d.present, t)
	d.used -= t.bytes
}

// oldest returns the least recently used of the chosen adapters on the device, or nil.
func (d *device) oldest(chosen func(*tenant) bool) *tenant {
	candidates := slices.DeleteFunc(slices.Clone(d.present), func(t *tenant) bool { return t.moving || !chosen(t) })
	if len(candidates) == 0 {
		return nil
	}
	return slices.MinFunc(candidates, byLastUse)
}

func byLastUse(a, b *tenant) int { return cmp.Compare(a.lastUsed.Load(), b.lastUsed.Load()) }

func (d *device) close() {
	d.mutex.Lock()
	d.closed = true
	for len(d.queue) > 0 {
		d.answer(d.queue[0], ErrClosed)
	}
	d.changed.Broadcast()
	d.mutex.Unlock()
	<-d.stopped
}

func (d *device) report(s *Stats) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	s.DeviceBytes, s.DeviceLimit, s.Uploads, s.Evictions = d.used, d.limit, d.uploads, d.evictions
	for _, t := range d.present {
		if t.trainer {
			s.TrainersOnDevice++
		} else {
			s.SamplersOnDevice++
		}
	}
	for _, t := range d.queue {
		s.Waiting += len(t.waiters)
	}
}

func without[T comparable](list []T, unwanted T) []T {
	return slices.DeleteFunc(list, func(item T) bool { return item == unwanted })
}
