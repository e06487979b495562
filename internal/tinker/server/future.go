package server

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"lockstep/internal/tinker/wire"
)

// future is a piece of work, and then its result. Its id follows from the request's, so a retry finds it.
type future struct {
	id      string
	session *session
	model   *model                  // whose turn it waits for, if any
	cancel  context.CancelCauseFunc // nil for a model's calls, because later ones build on them
	samples int

	done   chan struct{} // closed once the next two are set
	result any
	err    error

	bytes     int       // that it is charged
	since     time.Time // when it was finished, and then when it was first fetched
	fetched   bool
	abandoned bool // nobody will come for the result, so it must not fill the queue
}

func (f *future) finished() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// admit registers f if the queue stays within ceiling bytes. An empty queue takes anything, so that no
// request is told to wait for ever. The caller holds the mutex.
func (s *Server) admit(f *future, ceiling int) error {
	f.bytes += futureBytes
	if s.stats.QueuedBytes > 0 && s.stats.QueuedBytes+f.bytes > ceiling {
		return s.throttle("the server's queue is full, with %d bytes of requests and unfetched results", s.stats.QueuedBytes)
	}
	if f.samples > 0 && s.stats.Samples > 0 && s.stats.Samples+f.samples > s.limits.Samples {
		return s.throttle("the server has %d samples to draw, and its limit is %d", s.stats.Samples, s.limits.Samples)
	}
	f.done = make(chan struct{})
	f.session.futures[f.id] = f
	s.stats.Futures++
	s.stats.Samples += f.samples
	s.stats.QueuedBytes += f.bytes
	return nil
}

// attempt runs a future's work. If ctx ends it, the error says why.
func (s *Server) attempt(ctx context.Context, work func(context.Context) (any, error)) (result any, err error) {
	defer func() {
		if fault := recover(); fault != nil { // as net/http does for handlers: other clients' training goes on
			result, err = nil, fmt.Errorf("the server has a bug, please report it: %v", fault)
			if s.options.Panicked != nil {
				s.options.Panicked(fault)
			}
		}
	}()
	if result, err = work(ctx); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}

// finish needs the mutex held.
func (s *Server) finish(f *future, result any, err error) {
	if err != nil {
		result = nil
		s.stats.Failed++
	}
	s.stats.Finished++
	s.stats.Futures--
	s.stats.Samples -= f.samples
	s.stats.QueuedBytes -= f.bytes
	f.result, f.err, f.since, f.bytes = result, err, time.Now(), futureBytes+resultBytes(result)
	s.stats.QueuedBytes += f.bytes
	close(f.done)
	if f.session.life.Err() != nil {
		s.forget(f)
	} else if f.abandoned {
		s.markFetched(f)
	}
}

func resultBytes(result any) (bytes int) {
	const header = 128 // of a tensor or a sequence
	switch r := result.(type) {
	case *wire.ForwardResult:
		for _, logprobs := range r.Logprobs {
			bytes += header + logprobs.Bytes()
		}
	case *wire.SampleResult:
		bytes = 4*len(r.PromptLogprobs) + topBytes(r.PromptTop)
		for _, sequence := range r.Sequences {
			bytes += header + 8*len(sequence.Tokens) + topBytes(sequence.Top)
		}
		for _, t := range []*wire.Tensor{r.TargetLogprobs, r.DrawnTokens, r.DrawnLogprobs} {
			if t != nil {
				bytes += t.Bytes()
			}
		}
	}
	return bytes
}

func topBytes(top wire.Top) (bytes int) {
	for _, row := range top {
		bytes += 24 + 8*len(row)
	}
	return bytes
}

// forget drops a finished future, if that has not happened yet. The caller holds the mutex.
func (s *Server) forget(f *future) {
	if f.session.futures[f.id] != f {
		return
	}
	delete(f.session.futures, f.id)
	if f.fetched {
		s.fetchedSize -= f.bytes
	} else {
		s.stats.QueuedBytes -= f.bytes
	}
}

// markFetched needs the mutex held.
func (s *Server) markFetched(f *future) {
	if f.fetched || f.session.futures[f.id] != f {
		return
	}
	f.fetched, f.since = true, time.Now()
	s.stats.QueuedBytes -= f.bytes
	s.fetchedSize += f.bytes
	s.fetched = append(s.fetched, f)
	s.expireFetched(f.since)
}

func (s *Server) expireFetched(now time.Time) {
	for len(s.fetched) > 0 && (s.fetchedSize > fetchedBytes || now.Sub(s.fetched[0].since) > fetchedLifetime) {
		s.forget(s.fetched[0])
		s.fetched[0] = nil
		s.fetched = s.fetched[1:]
	}
}

func (s *Server) expireUnfetched(live *session, now time.Time) {
	for _, f := range live.futures {
		if f.finished() && !f.fetched && now.Sub(f.since) > unfetchedLifetime {
			s.forget(f)
		}
	}
}

func (s *Server) findFuture(owner, id string) (*future, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	live, err := s.session(owner, id)
	if err != nil {
		return nil, err
	}
	if f := live.futures[id]; f != nil {
		return f, nil
	}
	return nil, refuse(http.StatusGone, "the result of request %.200q has expired", id)
}

// retrieve holds the poll open until the result is there, because clients do not pause between polls.
func (s *Server) retrieve(r request, body wire.FutureRequest) (any, error) {
	f, err := s.findFuture(r.owner, body.RequestID)
	if err != nil {
		return nil, err
	}
	// A client that only polls must be heard from again before its session ends.
	ctx, cancel := context.WithTimeout(r.Context(), min(s.limits.Poll, s.limits.SessionTimeout/2))
	defer cancel()
	select {
	case <-f.done:
	case <-ctx.Done():
	}
	if !f.finished() {
		return jsonReply(http.StatusRequestTimeout, s.tryAgain(f))
	}
	s.locked(func() { s.markFetched(f) })
	return f.encode(r.wantsProtobuf())
}

func (s *Server) tryAgain(f *future) wire.TryAgain {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	again := wire.TryAgain{Type: "try_again", RequestID: f.id, QueueState: "active"}
	if f.model != nil && f.model.hasGap() {
		again.QueueState = "paused_capacity" // the SDK shows the reason of any state but active
		again.Reason = fmt.Sprintf("call %d of this model has not reached the server", f.model.due)
	}
	return again
}

// encode never answers with an error status, at which clients would poll for ever.
func (f *future) encode(protobuf bool) (reply, error) {
	if f.err != nil {
		return jsonReply(http.StatusOK, failureOf(f.err))
	}
	if message, can := f.result.(interface{ MarshalProto() []byte }); can && protobuf {
		return reply{http.StatusOK, wire.Protobuf, message.MarshalProto()}, nil
	}
	encoded, err := jsonReply(http.StatusOK, f.result)
	if err != nil {
		return jsonReply(http.StatusOK, failureOf(fmt.Errorf("the result is not finite, so JSON cannot hold it: %w", err)))
	}
	return encoded, nil
}

func (s *Server) cancelFuture(r request, body wire.FutureRequest) (any, error) {
	f, err := s.findFuture(r.owner, body.RequestID)
	if err != nil {
		return nil, err
	}
	if f.cancel == nil {
		return nil, invalid("only samples can be cancelled, because a model's later calls build on its earlier ones")
	}
	f.cancel(errCancelled)
	s.locked(func() {
		if f.abandoned = true; f.finished() {
			s.markFetched(f)
		}
	})
	return struct{}{}, nil
}
