package server

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"lockstep/internal/tinker/wire"
)

// call is work on a model, which waits for its turn.
type call struct {
	work   func(context.Context, *model) (any, error)
	bytes  int
	saves  bool // it writes a checkpoint, so it completes even if the client leaves first
	future *future
}

// failingCall uses up the number of a request that is at fault. Refusing the request would not do: the SDK
// then holds back the other chunks of its batch, and their numbers never arrive.
func failingCall(err error) call {
	return call{work: func(context.Context, *model) (any, error) { return nil, err }}
}

// inTurn makes a route of work, whose JSON body has a wire.Turn.
func inTurn[Body any](s *Server, work func(context.Context, *model, Body) (any, error)) handler {
	return func(r request) (any, error) { return s.submit(r.owner, r.turn(), decodeCall(r, work)) }
}

func decodeCall[Body any](r request, work func(context.Context, *model, Body) (any, error)) call {
	var body Body
	if err := r.decode(&body); err != nil {
		return failingCall(err)
	}
	save, isSave := any(body).(wire.SaveRequest)
	return call{
		bytes: len(r.body), saves: isSave && save.Name != "",
		work: func(ctx context.Context, m *model) (any, error) { return work(ctx, m, body) },
	}
}

// turn reads only the Turn of a JSON body, whose rest may be at fault. It is empty if it cannot be read.
func (r request) turn() (turn wire.Turn) {
	if json.Unmarshal(r.body, &turn) != nil {
		return wire.Turn{}
	}
	return turn
}

func callID(modelID string, number int64) string { return fmt.Sprintf("%s:%d", modelID, number) }

// submit queues c, unless its number has been seen. A call without a number comes after all others.
func (s *Server) submit(owner string, turn wire.Turn, c call) (any, error) {
	if turn.ModelID == "" {
		return nil, invalid("the request cannot be read, or it lacks a model_id")
	}
	s.options.Store.Touch(owner, turn.ModelID)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	m, err := s.model(owner, turn.ModelID)
	if err != nil {
		return nil, err
	}
	number := turn.SeqID
	if number == 0 {
		number = m.highest + 1
	}
	if number < 0 || number > m.due+maxAhead {
		return nil, invalid("seq_id is %d, but call %d is due: number a model's calls 1, 2, 3 and so on", number, m.due)
	}
	if _, waits := m.waiting[number]; number >= m.due && !waits {
		if err := s.enqueue(m, number, c); err != nil {
			return nil, err
		}
	}
	return wire.Future{RequestID: callID(m.id, number), ModelID: m.id}, nil
}

// enqueue needs the mutex held.
func (s *Server) enqueue(m *model, number int64, c call) error {
	ceiling := s.limits.QueueBytes
	if number < m.highest {
		ceiling *= 2 // the calls that fill the queue may be waiting for this one
	}
	c.future = &future{id: callID(m.id, number), session: m.session, model: m, bytes: c.bytes}
	if err := s.admit(c.future, ceiling); err != nil {
		return err
	}
	if c.saves {
		m.session.saves++
	}
	m.waiting[number], m.highest, m.lastProgress = c, max(m.highest, number), time.Now()
	s.startDue(m)
	return nil
}

// startDue starts the model's next call, if it is there and no other runs. The caller holds the mutex.
func (s *Server) startDue(m *model) {
	c, arrived := m.waiting[m.due]
	if m.running || !arrived {
		return
	}
	delete(m.waiting, m.due)
	m.due++
	m.running = true
	s.work.Go(func() {
		result, err := s.attempt(m.life, func(ctx context.Context) (any, error) { return c.work(ctx, m) })
		s.mutex.Lock()
		defer s.mutex.Unlock()
		m.running, m.lastProgress = false, time.Now()
		if m.trainer == nil {
			s.dropModel(m, fmt.Errorf("the model could not be created: %w", err))
		}
		s.finishCall(c, result, err)
		s.startDue(m)
	})
}

func (s *Server) finishCall(c call, result any, err error) {
	s.finish(c.future, result, err)
	if c.saves {
		c.future.session.saves--
		s.endIfFinished(c.future.session)
	}
}

func (m *model) hasGap() bool { return !m.running && len(m.waiting) > 0 }

// giveUpOnGap fails the calls behind one that never came, because they would compute something else than
// the client meant. Later calls work again. The caller holds the mutex.
func (s *Server) giveUpOnGap(m *model, now time.Time) {
	if m.hasGap() && now.Sub(m.lastProgress) > gapTimeout {
		s.failWaiting(m, invalid("call %d of this model did not reach the server within %v, so the calls after it were dropped", m.due, gapTimeout))
	}
}

func (s *Server) failWaiting(m *model, cause error) {
	waiting := m.waiting
	m.waiting, m.due = map[int64]call{}, m.highest+1
	for _, c := range waiting {
		s.finishCall(c, nil, cause)
	}
}
