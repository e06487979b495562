package host

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
)

// stage is a device with adapters that only note their moves.
type stage struct {
	*device
	t     *testing.T
	moves []string
}

type prop struct {
	stage   *stage
	name    string
	failure error
}

func (p *prop) upload() error {
	p.stage.moves = append(p.stage.moves, "+"+p.name)
	return p.failure
}
func (p *prop) evict() { p.stage.moves = append(p.stage.moves, "-"+p.name) }
func (p *prop) free()  { p.stage.moves = append(p.stage.moves, "x"+p.name) }

func onStage(t *testing.T, limit int, test func(*testing.T, *stage)) {
	synctest.Test(t, func(t *testing.T) {
		s := &stage{device: newDevice(limit), t: t}
		defer s.close()
		test(t, s)
	})
}

func (s *stage) tenant(name string, bytes int) *tenant {
	return &tenant{adapter: &prop{stage: s, name: name}, bytes: bytes}
}

// call uses an adapter until it is ended.
type call struct {
	started bool
	err     error
	cancel  context.CancelFunc
}

func (s *stage) start(t *tenant) *call {
	ctx, cancel := context.WithCancel(s.t.Context())
	c := &call{cancel: cancel}
	go func() {
		c.err = s.use(ctx, t, func() error {
			c.started = true
			<-ctx.Done()
			return nil
		})
	}()
	synctest.Wait()
	return c
}

func (c *call) end() {
	c.cancel()
	synctest.Wait()
}

func (s *stage) assertMoves(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.moves, want) {
		s.t.Errorf("the moves were %v, want %v", s.moves, want)
	}
}

func TestTheLeastRecentlyUsedLeaves(t *testing.T) {
	onStage(t, 2, func(_ *testing.T, s *stage) {
		a, b, c := s.tenant("a", 1), s.tenant("b", 1), s.tenant("c", 1)
		for _, next := range []*tenant{a, b, a, c, a, b} {
			s.start(next).end()
		}
		s.discard(a)
		s.discard(c)
		s.assertMoves("+a", "+b", "-b", "+c", "-c", "+b", "xa")
	})
}

func TestOverlappingCallsCannotKeepOthersOut(t *testing.T) {
	onStage(t, 2, func(t *testing.T, s *stage) {
		a, b, large := s.tenant("a", 1), s.tenant("b", 1), s.tenant("large", 2)
		firstA, firstB := s.start(a), s.start(b)
		waiting := []*call{s.start(large)}
		secondA := s.start(a)
		waiting = append(waiting, s.start(large))
		firstA.end()
		if secondA.started || waiting[0].started {
			t.Fatal("a call started without room, or out of turn")
		}
		firstB.end()
		if !waiting[0].started || !waiting[1].started || secondA.started {
			t.Fatal("the calls on the adapter that asked first did not start together")
		}
		waiting[0].end()
		waiting[1].end()
		s.assertMoves("+a", "+b", "-a", "-b", "+large", "-large", "+a")
	})
}

func TestOnlyAsManyAsNeededAreAskedToLeave(t *testing.T) {
	onStage(t, 2, func(t *testing.T, s *stage) {
		a, b := s.tenant("a", 1), s.tenant("b", 1)
		s.start(a)
		s.start(b)
		s.start(s.tenant("c", 1))
		if s.start(a).started || !s.start(b).started {
			t.Error("want new calls to wait on the older adapter, and only there")
		}
	})
}

func TestACancelledWaitHoldsNobodyUp(t *testing.T) {
	onStage(t, 1, func(t *testing.T, s *stage) {
		a := s.tenant("a", 1)
		s.start(a)
		waiting := s.start(s.tenant("b", 1))
		behind := s.start(a)
		waiting.end()
		if !errors.Is(waiting.err, context.Canceled) || !behind.started {
			t.Errorf("the cancelled call gave %v, and the one behind it started: %v", waiting.err, behind.started)
		}
		s.assertMoves("+a")
	})
}

func TestAFailedUploadFailsOnlyItsCalls(t *testing.T) {
	onStage(t, 1, func(t *testing.T, s *stage) {
		failure := errors.New("the disk is gone")
		bad := &tenant{adapter: &prop{stage: s, name: "bad", failure: failure}, bytes: 1}
		if c := s.start(bad); !errors.Is(c.err, failure) || !s.start(s.tenant("a", 1)).started {
			t.Errorf("the call gave %v, or its room was not given back", c.err)
		}
	})
}

func TestClosingEndsTheWaits(t *testing.T) {
	onStage(t, 1, func(t *testing.T, s *stage) {
		s.start(s.tenant("a", 1))
		waiting := s.start(s.tenant("b", 1))
		s.close()
		synctest.Wait()
		if !errors.Is(waiting.err, ErrClosed) {
			t.Errorf("got %v", waiting.err)
		}
	})
}
