package cuda

import (
	"context"
	"errors"
	"time"

	"lockstep/internal/cuda/driver"
)

const (
	// exchangeBytes is the size of the buffers through which host memory goes to other ranks.
	exchangeBytes = 4 << 20
	// NCCL offers no wait that can be interrupted, so a member asks at growing intervals.
	firstPause, longestPause = 20 * time.Microsecond, 2 * time.Millisecond
)

// member is what a Group holds on its card: a communicator, a stream and buffers. Only the group's thread uses it.
type member struct {
	rank, size int
	library    *driver.NCCL
	device     *driver.Device
	pinned     []byte
	buffer     uintptr
}

func (m *member) join(ctx context.Context, o GroupOptions) (err error) {
	if m.device, err = driver.Open(driverPath(), o.GPU); err != nil {
		return err
	}
	if m.library, err = loadNCCL(); err != nil {
		return err
	}
	if m.pinned, err = m.device.AllocHost(exchangeBytes); err != nil {
		return err
	}
	if m.buffer, err = m.device.Alloc(exchangeBytes); err != nil {
		return err
	}
	if err := m.library.Join(m.device, driver.NCCLID(o.ID), m.rank, m.size); err != nil {
		return err
	}
	if err := poll(ctx, m.library.Ready); err != nil {
		return err
	}
	return m.warmUp(ctx)
}

// warmUp runs each collective once, so that whatever NCCL loads or allocates at first use is there from now on.
func (m *member) warmUp(ctx context.Context) error {
	zeros := make([]byte, exchangeBytes/16)
	if err := m.allGather(ctx, make([]byte, m.size)); err != nil {
		return err
	}
	if err := m.broadcast(ctx, zeros); err != nil {
		return err
	}
	return m.sum(ctx, m.buffer, len(zeros)/4)
}

func (m *member) sum(ctx context.Context, addr uintptr, count int) error {
	if err := m.library.Sum(addr, count); err != nil {
		return err
	}
	return m.wait(ctx)
}

// allGather fills in the other ranks' equal parts of all.
func (m *member) allGather(ctx context.Context, all []byte) error {
	size := len(all) / m.size
	return m.exchange(ctx, all, func() error { return m.library.AllGather(m.buffer, m.buffer+uintptr(m.rank*size), size) })
}

func (m *member) broadcast(ctx context.Context, data []byte) error {
	return m.exchange(ctx, data, func() error { return m.library.Broadcast(m.buffer, len(data)) })
}

// exchange takes data to the card's buffer, lets a collective change it there, and brings it back.
func (m *member) exchange(ctx context.Context, data []byte, collective func() error) error {
	pinned := m.pinned[:copy(m.pinned, data)]
	if err := m.device.Upload(m.buffer, pinned); err != nil {
		return err
	}
	if err := collective(); err != nil {
		return err
	}
	// Until NCCL is ready, the collective is not in the stream, and the copy would overtake it.
	if err := poll(ctx, m.library.Ready); err != nil {
		return err
	}
	if err := m.device.Download(pinned, m.buffer); err != nil {
		return err
	}
	if err := m.wait(ctx); err != nil {
		return err
	}
	copy(data, pinned)
	return nil
}

// wait returns when the stream is empty, NCCL has failed or ctx ends.
func (m *member) wait(ctx context.Context) error {
	err := poll(ctx, func() (bool, error) {
		if ready, err := m.library.Ready(); !ready {
			return false, err
		}
		return m.device.Idle()
	})
	if err == nil {
		_, err = m.library.Ready() // a failure may be what emptied the stream
	}
	return err
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if finished, err := done(); finished || err != nil {
			return err
		}
		time.Sleep(pause)
	}
	return context.Cause(ctx)
}

// finish ends the communicator cleanly.
func (m *member) finish(ctx context.Context) error {
	if err := m.library.Finalize(); err != nil {
		return err
	}
	if err := poll(ctx, m.library.Ready); err != nil {
		return err
	}
	return m.library.Destroy()
}

// release aborts the communicator unless it has finished, and frees whatever join got.
func (m *member) release() error {
	var errs []error
	if m.library != nil {
		errs = append(errs, m.library.Abort())
		m.library.Free()
	}
	if m.device == nil {
		return errors.Join(errs...)
	}
	errs = append(errs, m.device.Sync())
	if m.buffer != 0 {
		errs = append(errs, m.device.Free(m.buffer))
	}
	if m.pinned != nil {
		errs = append(errs, m.device.FreeHost(m.pinned))
	}
	return errors.Join(append(errs, m.device.Close())...)
}
