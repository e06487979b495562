package server

import (
	"net/http"
	"sync"
	"time"

	"lockstep/engine"
	"lockstep/internal/host"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/model/tokenizer"
)

// Options says what a server serves.
type Options struct {
	Host       *host.Host
	Store      *store.Store
	Model      string               // the name under which clients ask for the base
	Tokenizer  *tokenizer.Tokenizer // without one, stop strings are refused
	StopTokens []int32              // that end a sample by default
	Limits     Limits
	// Panicked, if not nil, is told of a panic that failed a future, while its stack is still there.
	Panicked func(cause any)
}

// Server is the handler of /api/v1/ and /archives/. It expects bodies that are already limited and decompressed.
type Server struct {
	options Options
	limits  Limits
	engine  *engine.Engine
	mux     *http.ServeMux

	closing chan struct{}
	work    sync.WaitGroup
	loading chan struct{} // holds a value while an adapter is read or made; see whileLoading

	mutex       sync.Mutex
	closed      bool
	sessions    map[string]*session
	saved       map[string]*weights // by the checkpoint's folder
	fetched     []*future           // in the order of their first delivery
	fetchedSize int
	stats       Stats
}

// Stats is a server's state at one moment.
type Stats struct {
	Sessions, Models, Samplers int // that are live
	Futures                    int // that are not finished
	Samples                    int // completions that those will give
	QueuedBytes                int // of those, and of results that nobody has fetched
	ResultBytes                int // of results that were fetched, and are kept in case the reply was lost

	// Since the start.
	Finished, Failed             int // futures
	Throttled                    int // requests that were told to come back later
	ExpiredSessions              int
	PromptTokens, CachedTokens   int // of samples; the cached ones were not computed again
	SampledTokens, TrainedTokens int
	OptimSteps                   int
}

// New returns a running server. Close it before its host and its store.
func New(o Options) *Server {
	s := &Server{
		options:  o,
		limits:   o.Limits.withDefaults(),
		engine:   o.Host.Engine(),
		mux:      http.NewServeMux(),
		closing:  make(chan struct{}),
		loading:  make(chan struct{}, 1),
		sessions: map[string]*session{},
		saved:    map[string]*weights{},
	}
	s.route()
	s.work.Go(s.sweepUntilClosed)
	return s
}

func (s *Server) route() {
	for pattern, serve := range map[string]handler{
		"POST telemetry":              constant(wire.Status{Status: "accepted"}),
		"POST client/config":          constant(s.clientConfig()),
		"POST client/dynamic_config":  constant(wire.DynamicConfig{CancelSamples: true}),
		"GET get_server_capabilities": constant(s.capabilities()),

		"POST create_session":       withJSON(s.createSession),
		"POST session_heartbeat":    withJSON(s.heartbeat),
		"POST sessions/{id}/finish": withJSON(s.finishSession),
		"POST retrieve_future":      withJSON(s.retrieve),
		"POST cancel_future":        withJSON(s.cancelFuture),

		"POST create_model":             withJSON(s.createModel),
		"POST get_info":                 withJSON(s.modelInfo),
		"POST unload_model":             withJSON(s.unloadModel),
		"POST forward":                  s.forward(true),
		"POST forward_backward":         s.forward(false),
		"POST optim_step":               inTurn(s, s.optimStep),
		"POST save_weights":             inTurn(s, s.saveState),
		"POST save_weights_for_sampler": inTurn(s, s.saveForSampler),
		"POST save_weights_external":    inTurn(s, s.saveExternal),
		"POST load_weights":             s.loadWeights,

		"POST create_sampling_session": withJSON(s.createSampler),
		"POST unload_sampler":          withJSON(s.unloadSampler),
		"POST asample":                 withJSON(s.sample),
	} {
		s.mux.Handle(prefixed(pattern), serve)
	}
	s.mux.Handle("/", handler(unknownRoute))
	routeREST(s.mux, s.options.Store, s)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

func (s *Server) clientConfig() wire.ClientConfig {
	plan := s.engine.Memory()
	// By default the SDK sends a batch's first chunk last. Then nothing is computed while the others arrive, and
	// if they fill the queue, nothing ever empties it.
	return wire.ClientConfig{ProtobufRequests: true, ForwardViaBackward: true, ParallelChunks: new(false), Lockstep: &wire.Extensions{
		Version:    wire.ExtensionsVersion,
		Model:      s.options.Model,
		Device:     plan.Device.Kind,
		DeviceName: plan.Device.Name,
		Context:    plan.Context,
		Vocab:      s.engine.Config().Vocab,
		MaxRank:    plan.Rank,
		Packing:    wire.Packing{BatchRows: plan.BatchRows, MaxRows: plan.MaxRows, LogitRows: plan.LogitRows},
	}}
}

func (s *Server) capabilities() wire.Capabilities {
	plan := s.engine.Memory()
	return wire.Capabilities{Models: []wire.SupportedModel{
		{Name: s.options.Model, Context: plan.Context, Trainable: new(plan.Trainers > 0), Sampleable: new(true)},
	}}
}

func (s *Server) checkBase(name string) error {
	if name != s.options.Model {
		return refuse(http.StatusBadRequest, "this server has the base model %q, not %.200q: ask for it by that name", s.options.Model, name)
	}
	return nil
}

// Stats never waits for the device or the disk.
func (s *Server) Stats() Stats {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	stats := s.stats
	stats.Sessions, stats.ResultBytes = len(s.sessions), s.fetchedSize
	for _, session := range s.sessions {
		stats.Samplers += len(session.samplers)
	}
	return stats
}

// locked runs change with the mutex held.
func (s *Server) locked(change func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	change()
}

// Close fails all unfinished work, which answers the polls for it, and waits until it has stopped.
func (s *Server) Close() {
	s.locked(func() {
		if s.closed {
			return
		}
		for _, session := range s.sessions {
			s.endSession(session, errShutdown)
		}
		s.unloadSaved(func(*weights) bool { return true })
		s.closed = true
		close(s.closing)
	})
	s.work.Wait()
}

// background frees something without holding up the mutex's other users. The caller holds the mutex.
func (s *Server) background(free func()) {
	if s.closed {
		free() // Close may be waiting already, and nobody else is left to hold up
		return
	}
	s.work.Go(free)
}

func (s *Server) sweepUntilClosed() {
	ticker := time.NewTicker(min(max(s.limits.SessionTimeout/4, time.Millisecond), 5*time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.sweep(time.Now())
		case <-s.closing:
			return
		}
	}
}

// sweep ends whatever has outlived its time.
func (s *Server) sweep(now time.Time) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, session := range s.sessions {
		if now.Sub(session.lastSeen) > s.limits.SessionTimeout && session.saves == 0 {
			s.stats.ExpiredSessions++
			s.endSession(session, s.errNoSession(session.id))
			continue
		}
		for _, m := range session.models {
			s.giveUpOnGap(m, now)
		}
		s.expireUnfetched(session, now)
	}
	s.expireFetched(now)
	s.unloadSaved(func(w *weights) bool { return w.idle() && now.Sub(w.lastUse) > s.limits.SessionTimeout })
}
