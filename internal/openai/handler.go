package openai

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"lockstep/engine"
	"lockstep/model/chat"
)

// ErrNoModel is what Models.Open returns, or wraps, for a name that its caller has no model of.
var ErrNoModel = errors.New("no such model")

// Models is what can be asked for. Its methods get the request's context, which says who is asking.
type Models interface {
	// Names returns the models to list.
	Names(ctx context.Context) ([]string, error)
	// Open returns a model, which need not be a listed one. The caller calls release once, when done with it.
	Open(ctx context.Context, name string) (s Sampler, release func(), err error)
}

// Sampler is one model, such as a *host.Sampler. Its methods behave as the engine's do.
type Sampler interface {
	Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error)
	Score(ctx context.Context, data []engine.Datum) ([][]float32, error)
	Top(ctx context.Context, d engine.Datum, k int) ([][]engine.Alternative, error)
}

// Options describes what a Handler serves. Only Choices may be left out.
type Options struct {
	Models  Models
	Format  *chat.Format
	Context int // tokens of a prompt and its completion: the engine's Memory().Context
	Vocab   int // the engine's Config().Vocab
	Choices int // in progress over all requests, past which the answer is 429; 0 means 2,048
}

// docs/limits.md states these.
const (
	defaultChoices = 2048
	maxChoices     = 128 // of one request
	maxBodyBytes   = 16 << 20
	maxStops       = 16
	maxStopBytes   = 256
	maxTools       = 128
	maxToolBytes   = 1 << 20 // of all schemas, which the Format caches
	maxTop         = 20
	maxLogprobs    = 1 << 21 // that one reply could hold, alternatives included
	// maxPreparing bounds the requests that are being parsed or tokenized, which can take many times their size.
	maxPreparing = 4
)

// Stats counts what a Handler has done. Tokens are counted when a request has been sampled in full.
type Stats struct {
	Choices          int // in progress now
	PromptTokens     int64
	CachedTokens     int64 // of PromptTokens
	CompletionTokens int64
}

// Handler serves the paths under /v1/. Ids may hold "//", so it must get them without cleaning.
type Handler struct {
	options   Options
	started   int64               // in Unix seconds
	preparing chan struct{}       // holds a value for each request in prepare
	echoed    *semaphore.Weighted // counts the prompts' logprobs of the replies in progress
	lifetime  context.Context
	end       context.CancelFunc

	mutex sync.Mutex
	stats Stats
}

// New returns a Handler. It has no work of its own: all ends with its request's context.
func New(o Options) *Handler {
	o.Choices = cmp.Or(o.Choices, defaultChoices)
	h := &Handler{options: o, started: time.Now().Unix(), preparing: make(chan struct{}, maxPreparing)}
	h.echoed = semaphore.NewWeighted(maxLogprobs)
	h.lifetime, h.end = context.WithCancel(context.Background())
	return h
}

// Close makes the requests in progress fail, and tell their clients that the server is shutting down.
// It does not wait for them.
func (h *Handler) Close() { h.end() }

// Stats returns the counts so far.
func (h *Handler) Stats() Stats {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.stats
}

func (h *Handler) count(change func(*Stats)) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	change(&h.stats)
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(h.lifetime, cancel)()
	out := &writer{response: w}
	switch err := h.route(out, r.WithContext(ctx)); {
	case err == nil, out.broken:
	case r.Context().Err() != nil:
		out.fail(&failure{status: statusClientLeft, message: "the client closed the connection"})
	case h.lifetime.Err() != nil:
		out.fail(shuttingDown())
	default:
		out.fail(failureOf(err))
	}
}

func (h *Handler) route(out *writer, r *http.Request) error {
	method, serve := http.MethodPost, h.complete
	switch path := r.URL.Path; {
	case path == "/v1/completions":
	case path == "/v1/chat/completions":
		serve = h.converse
	case path == "/v1/models" || path == modelPath:
		method, serve = http.MethodGet, h.listModels
	case strings.HasPrefix(path, modelPath):
		method, serve = http.MethodGet, h.showModel
	default:
		return &failure{status: http.StatusNotFound, code: "unknown_url", message: fmt.Sprintf(
			"%.200q is not served: use /v1/chat/completions, /v1/completions or /v1/models", path)}
	}
	if r.Method != method {
		out.response.Header().Set("Allow", method)
		return &failure{status: http.StatusMethodNotAllowed, message: "this route takes only " + method}
	}
	return serve(out, r)
}

// prepare runs work in its turn. The work must only compute, never wait.
func (h *Handler) prepare(ctx context.Context, work func() error) error {
	select {
	case h.preparing <- struct{}{}:
		defer func() { <-h.preparing }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// parse hands a request's parameters to read, which must take all that the route knows.
func (h *Handler) parse(r *http.Request, read func(*params)) error {
	return h.prepare(r.Context(), func() error {
		p, err := readParams(r)
		if err != nil {
			return err
		}
		read(p)
		return p.finish()
	})
}

// admit makes room for a request's choices and opens its model. It comes before tokenizing, which is work too.
func (h *Handler) admit(ctx context.Context, model string, choices int) (s Sampler, release func(), err error) {
	admitted := false
	h.count(func(s *Stats) {
		// A request that is alone always runs, or it could be told to retry for ever.
		if admitted = s.Choices == 0 || s.Choices+choices <= h.options.Choices; admitted {
			s.Choices += choices
		}
	})
	if !admitted {
		return nil, nil, overloaded(fmt.Sprintf("the server works on at most %d choices at once: try again shortly",
			h.options.Choices))
	}
	leave := func() { h.count(func(s *Stats) { s.Choices -= choices }) }
	s, closeModel, err := h.open(ctx, model)
	if err != nil {
		leave()
		return nil, nil, err
	}
	return s, func() { closeModel(); leave() }, nil
}
