package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"lockstep/internal/tinker/wire"
)

const (
	// sdkVersion is the last SDK that lets a service choose between JSON and protobuf, as this client does.
	sdkVersion = "0.24.1"
	// noKey is for services that want the header, and take any key.
	noKey = "tml-no-key"

	heartbeatInterval = 10 * time.Second
	// These are short, because an address that has never answered is probably wrong.
	firstContactRetry   = 2 * time.Second
	firstContactSilence = 10 * time.Second
	// farewellLimit bounds the calls that only free what the service would free in time.
	farewellLimit  = 5 * time.Second
	noticeInterval = time.Minute
	// maxOpenSamples fills the largest batch, and bounds the connections: each open request has a poll.
	maxOpenSamples = 512
	// maxRequestSamples is what a Lockstep service draws for one request.
	maxRequestSamples = 1024
)

// Options says which service to use.
type Options struct {
	URL      string // without a slash at its end
	Key      string
	RetryFor time.Duration
	Notice   func(text string) // is told of long waits; optional
}

// Service is what a service says of itself.
type Service struct {
	Lockstep *wire.Extensions // nil for other services
	Contexts map[string]int   // by the name of each model; 0 if it is not known
}

// Model is one of a service's models.
type Model struct {
	Name    string
	Context int // the longest sequence to sample, which is the caller's choice
	Vocab   int
}

// Client is safe for concurrent use, once its session has started.
type Client struct {
	url, key string
	retryFor time.Duration
	silence  time.Duration // after which a request counts as lost
	http     *http.Client
	config   wire.ClientConfig
	service  Service

	alive context.Context // ends when the service is gone, or the client is closed
	die   context.CancelCauseFunc

	session          string
	heartbeats       sync.WaitGroup
	models, samplers atomic.Int64 // made so far in the session
	openSamples      chan struct{}

	tell    func(string)
	noticed atomic.Int64 // in Unix seconds
}

// Dial asks a service what it offers. That starts nothing there.
func Dial(ctx context.Context, o Options) (*Client, error) { return dial(ctx, o, newHTTPClient()) }

func dial(ctx context.Context, o Options, transport *http.Client) (*Client, error) {
	if o.URL == "" {
		return nil, errors.New("no address was given for the service")
	}
	c := &Client{url: o.URL, key: o.Key, http: transport, tell: o.Notice}
	c.retryFor, c.silence = min(o.RetryFor, firstContactRetry), firstContactSilence
	c.openSamples = make(chan struct{}, maxOpenSamples)
	c.alive, c.die = context.WithCancelCause(context.Background())
	if err := c.discover(ctx); err != nil {
		c.Close()
		return nil, err
	}
	c.retryFor, c.silence = o.RetryFor, silenceLimit
	return c, nil
}

func (c *Client) discover(ctx context.Context) error {
	err := c.post(ctx, "client/config", wire.ClientConfigRequest{SDKVersion: sdkVersion}, &c.config)
	if err != nil && !hasStatus(err, http.StatusNotFound) { // older services lack the route
		return err
	}
	if ours := c.config.Lockstep; ours != nil && ours.Version != wire.ExtensionsVersion {
		return fmt.Errorf("%s has version %d of Lockstep's extensions, and this lockstep has version %d: use the same release for both",
			c.url, ours.Version, wire.ExtensionsVersion)
	}
	var offered wire.Capabilities
	if err := c.exchange(ctx, request{method: http.MethodGet, route: "get_server_capabilities"}, &offered); err != nil {
		return err
	}
	c.service = Service{Lockstep: c.config.Lockstep, Contexts: map[string]int{}}
	for _, model := range offered.Models {
		c.service.Contexts[model.Name] = model.Context
	}
	return nil
}

// Service returns what Dial learned.
func (c *Client) Service() Service { return c.service }

func (c *Client) isLockstep() bool { return c.config.Lockstep != nil }

// StartSession comes before any policy or trainer. The session is kept alive until EndSession or Close.
func (c *Client) StartSession(ctx context.Context) error {
	var session wire.Session
	opening := wire.CreateSessionRequest{Tags: []string{"lockstep"}, Metadata: map[string]any{}, SDKVersion: sdkVersion}
	if err := c.post(ctx, "create_session", opening, &session); err != nil {
		return err
	}
	if c.session = session.SessionID; c.session == "" {
		return c.malformed("create_session", errors.New("there is no session_id"))
	}
	c.heartbeats.Go(func() {
		for sleep(c.alive, heartbeatInterval); c.alive.Err() == nil; sleep(c.alive, heartbeatInterval) {
			c.tryOnce(heartbeatInterval, "session_heartbeat", session)
		}
	})
	return nil
}

// tryOnce is for a call whose failure either does no harm, or shows in the next one that matters.
func (c *Client) tryOnce(limit time.Duration, route string, message any) {
	ctx, cancel := context.WithTimeout(c.alive, limit)
	defer cancel()
	if r, err := jsonRequest(route, message); err == nil {
		_, _ = c.attempt(ctx, r)
	}
}

// EndSession frees the session's samplers and trainers. What was saved stays. The service learns whether the
// job failed or was cancelled, but not the error's text.
func (c *Client) EndSession(outcome error) {
	reason := wire.FinishReason{Type: "success"}
	if errors.Is(outcome, context.Canceled) {
		reason.Type = "interrupted"
	} else if outcome != nil {
		reason.Type = "errored"
	}
	c.tryOnce(farewellLimit, "sessions/"+url.PathEscape(c.session)+"/finish", wire.FinishRequest{Reason: reason})
}

// Close fails the calls in progress, and closes the connections.
func (c *Client) Close() {
	c.die(errors.New("the client is closed"))
	c.heartbeats.Wait()
	c.http.CloseIdleConnections()
}

// notice speaks once for all the requests that wait.
func (c *Client) notice(format string, args ...any) {
	last, now := c.noticed.Load(), time.Now()
	if c.tell != nil && now.Sub(time.Unix(last, 0)) >= noticeInterval && c.noticed.CompareAndSwap(last, now.Unix()) {
		c.tell(fmt.Sprintf(format, args...))
	}
}

// chunkLimits returns the most sequences and tokens in one forward request.
func (c *Client) chunkLimits() (data, tokens int) {
	if c.isLockstep() {
		return wire.MaxData, 3 << 20 // 48 MiB
	}
	const bytesPerToken = 32 // as JSON, with its target and weight
	return min(cmp.Or(c.config.MaxChunkData, 1024), wire.MaxData), cmp.Or(c.config.MaxChunkBytes, 5_000_000) / bytesPerToken
}
