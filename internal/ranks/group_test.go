package ranks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func noise(seed, length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return data
}

// checkCollectives is what every Group must pass, on messages of up to about long bytes.
func checkCollectives(ctx context.Context, g Group, long int) error {
	for _, length := range []int{0, 1, long} {
		// Rank 0 gathers nothing, and the others different lengths.
		all, err := g.AllGather(ctx, noise(g.Rank(), length*g.Rank()/2))
		if err != nil || len(all) != g.Size() {
			return fmt.Errorf("gathered %d messages: %w", len(all), err)
		}
		for rank, got := range all {
			if !bytes.Equal(got, noise(rank, length*rank/2)) {
				return fmt.Errorf("rank %d's message changed on its way to rank %d", rank, g.Rank())
			}
		}
		got, err := g.Broadcast(ctx, noise(g.Rank(), length+g.Rank()))
		if err != nil || !bytes.Equal(got, noise(0, length)) {
			return fmt.Errorf("a broadcast of %d bytes gave other bytes: %w", length, err)
		}
		if err := checkSum(ctx, g, (length+3)/4); err != nil {
			return err
		}
	}
	return nil
}

func checkSum(ctx context.Context, g Group, count int) error {
	memory, err := unix.Mmap(-1, 0, 4*count+4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(memory) }()
	values := unsafe.Slice((*float32)(unsafe.Pointer(&memory[0])), count+1)
	term := func(rank, i int) float32 { return float32(i%1009+1) / float32(3+4*rank) } // sums of these round
	for i := range values {
		values[i] = term(g.Rank(), i)
	}
	if err := g.Sum(ctx, uintptr(unsafe.Pointer(&memory[0])), count); err != nil {
		return err
	}
	for i, got := range values[:count] {
		want := 0.0
		for rank := range g.Size() {
			want += float64(term(rank, i))
		}
		if ratio := float64(got) / want; !(ratio > 1-1e-6 && ratio < 1+1e-6) {
			return fmt.Errorf("sum %d of %d is %v, want %v", i, count, got, want)
		}
	}
	if values[count] != term(g.Rank(), count) {
		return errors.New("the value after the last was changed")
	}
	first, err := g.Broadcast(ctx, memory[:4*count])
	if err == nil && !bytes.Equal(first, memory[:4*count]) {
		return fmt.Errorf("rank %d's sums have other bits than rank 0's", g.Rank())
	}
	return err
}

// together runs each rank in a goroutine, and returns their errors.
func together(groups []Group, run func(Group) error) []error {
	errs := make([]error, len(groups))
	var all errgroup.Group
	for rank, g := range groups {
		all.Go(func() error { errs[rank] = run(g); return nil })
	}
	_ = all.Wait()
	return errs
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func TestCollectivesInProcess(t *testing.T) {
	for _, groups := range [][]Group{{alone{}}, InProcess(1, time.Minute), InProcess(3, time.Minute)} {
		if err := errors.Join(together(groups, func(g Group) error { return checkCollectives(t.Context(), g, 1001) })...); err != nil {
			t.Error(err)
		}
	}
}

func TestAGroupStaysFailed(t *testing.T) {
	groups := InProcess(2, time.Millisecond)
	for _, g := range groups {
		_, err := g.AllGather(t.Context(), nil)
		wantError(t, err, "within 1ms")
	}
}

// fakeGPUs has four cards, whose groups only note how they were joined.
type fakeGPUs struct{}

type fakeCards struct {
	alone
	joined orders
}

func (fakeGPUs) Count() (int, error)    { return 4, nil }
func (fakeGPUs) NewID() ([]byte, error) { return []byte("id"), nil }

func (fakeGPUs) Join(_ context.Context, id []byte, rank, size, gpu int, _ time.Duration) (Group, error) {
	return fakeCards{joined: orders{id, rank, size, gpu}}, nil
}

func (c fakeCards) Rank() int { return c.joined.Rank }
func (c fakeCards) Size() int { return c.joined.Size }

func (c fakeCards) Sum(context.Context, uintptr, int) error {
	return fmt.Errorf("summed by %s as %d of %d on card %d", c.joined.ID, c.joined.Rank, c.joined.Size, c.joined.GPU)
}

func TestGPURanksSumByNCCLWithRankZerosID(t *testing.T) {
	errs := together(InProcess(2, time.Minute), func(g Group) error {
		m := &Member{Group: g, Place: Place{GPU: 2 + g.Rank()}, options: Options{GPUs: fakeGPUs{}}}
		if err := errors.Join(m.UseDevice(t.Context(), true), m.UseDevice(t.Context(), true)); err != nil {
			return err
		}
		return m.Sum(t.Context(), 0, 0)
	})
	wantError(t, errs[0], "summed by id as 0 of 2 on card 2")
	wantError(t, errs[1], "summed by id as 1 of 2 on card 3")
}

func TestDifferentKindsOfDeviceAreRefused(t *testing.T) {
	errs := together(InProcess(3, time.Minute), func(g Group) error {
		return (&Member{Group: g}).UseDevice(t.Context(), g.Rank() < 2)
	})
	wantError(t, errs[0], "rank 0 would compute on a GPU and rank 2 on the CPU")
	if slices.ContainsFunc(errs, func(err error) bool { return !IsAgreed(err) }) {
		t.Errorf("not all ranks agreed on the refusal: %v", errs)
	}
}
