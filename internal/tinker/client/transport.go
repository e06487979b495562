package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"lockstep/internal/tinker/wire"
)

const (
	// pingAfter finds a dead HTTP/2 connection, which every retry would otherwise use again.
	pingAfter = 20 * time.Second
	// silenceLimit is longer than a service holds a poll open.
	silenceLimit = time.Minute
	// slowUplink, in bytes a second, gives a large request more time than that.
	slowUplink   = 50_000
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = 10 * time.Second
	maxReplySize = 1 << 30
)

// errGone is the cause of every error once the service has not answered for Options.RetryFor.
var errGone = errors.New("does not answer")

// request is one call of a route under /api/v1.
type request struct {
	method, route string
	body          []byte
	contentType   string
	accept        string
}

// reply is a whole answer.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// refusal is an answer that says no.
type refusal struct {
	reply
	route string
}

func (r *refusal) Error() string {
	var explained struct{ Detail, Error any }
	_ = json.Unmarshal(r.body, &explained) // otherwise the body is shown as it is
	detail, _ := explained.Detail.(string)
	message, _ := explained.Error.(string)
	return fmt.Sprintf("HTTP %d for %s: %.500s", r.status, r.route, cmp.Or(detail, message, strings.TrimSpace(string(r.body)), http.StatusText(r.status)))
}

func hasStatus(err error, status int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.status == status
}

func newHTTPClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter},
			MaxIdleConnsPerHost: maxOpenSamples,
			IdleConnTimeout:     silenceLimit,
		},
		// net/http would take the key along, to any host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// post calls a route with JSON, and decodes the answer into result unless that is nil.
func (c *Client) post(ctx context.Context, route string, message, result any) error {
	r, err := jsonRequest(route, message)
	if err != nil {
		return err
	}
	return c.exchange(ctx, r, result)
}

func jsonRequest(route string, message any) (request, error) {
	body, err := json.Marshal(message)
	return request{method: http.MethodPost, route: route, body: body, contentType: wire.JSON}, err
}

func (c *Client) exchange(ctx context.Context, r request, result any) error {
	answer, err := c.send(ctx, r, http.StatusOK)
	if err != nil || result == nil {
		return err
	}
	return c.malformed(r.route, json.Unmarshal(answer.body, result))
}

func (c *Client) malformed(route string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s does not answer %s as the Tinker API does: %w", c.url, route, err)
}

// send repeats a request until the service succeeds, answers with the expected status, or refuses for good.
func (c *Client) send(ctx context.Context, r request, expected int) (answer reply, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		if answer, err = c.attempt(ctx, r); err == nil && answer.status/100 != 2 && answer.status != expected {
			err = &refusal{answer, r.route}
		}
		return err
	})
	return answer, err
}

func (c *Client) attempt(ctx context.Context, r request) (answer reply, err error) {
	call, err := http.NewRequestWithContext(ctx, r.method, c.url+"/api/v1/"+r.route, bytes.NewReader(r.body))
	if err != nil {
		return answer, err
	}
	call.Header.Set("X-API-Key", cmp.Or(c.key, noKey))
	call.Header.Set("Accept", cmp.Or(r.accept, wire.JSON))
	if r.body != nil {
		call.Header.Set("Content-Type", r.contentType)
	}
	err = c.roundTrip(call, func(response *http.Response, body io.Reader) (err error) {
		answer = reply{status: response.StatusCode, header: response.Header}
		answer.body, err = io.ReadAll(io.LimitReader(body, maxReplySize))
		return err
	})
	return answer, err
}

// outage is a failure that says nothing of the request, which may therefore be sent again.
type outage struct{ error }

// roundTrip gives up on a service that falls silent, but not on one that is slow.
func (c *Client) roundTrip(call *http.Request, read func(*http.Response, io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(call.Context())
	defer cancel(nil)
	limit := c.silence + time.Duration(call.ContentLength/slowUplink)*time.Second
	silence := time.AfterFunc(limit, func() { cancel(fmt.Errorf("nothing came for %v", limit)) })
	defer silence.Stop()
	call.Header.Set("User-Agent", "lockstep")
	response, err := c.http.Do(call.WithContext(ctx))
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return outage{cmp.Or(context.Cause(ctx), failure.Err)} // without the address, which may hold a signature
	} else if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	return read(response, watchedBody{response.Body, silence})
}

type watchedBody struct {
	io.Reader
	silence *time.Timer
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.silence.Reset(silenceLimit)
	if err != nil && !errors.Is(err, io.EOF) {
		err = outage{err}
	}
	return n, err
}

// retry waits out back-pressure for as long as it lasts, and an outage for c.retryFor.
func (c *Client) retry(caller context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	defer context.AfterFunc(c.alive, cancel)()
	var failingSince time.Time
	for backoff := firstBackoff; c.alive.Err() == nil && ctx.Err() == nil; backoff = min(2*backoff, maxBackoff) {
		err := try(ctx)
		delay := backoff/2 + rand.N(backoff/2)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
		case hasStatus(err, http.StatusTooManyRequests):
			failingSince = time.Time{}
			c.notice("%s is busy, so this waits: %v", c.url, err)
			sleep(ctx, max(delay, retryAfter(err)))
		case !isTemporary(err):
			return c.explain(err)
		default:
			failingSince = cmp.Or(failingSince, time.Now())
			c.waitOut(ctx, err, time.Since(failingSince), max(delay, retryAfter(err)))
		}
	}
	return cmp.Or(caller.Err(), context.Cause(c.alive))
}

func (c *Client) waitOut(ctx context.Context, err error, lasted, delay time.Duration) {
	if lasted >= c.retryFor {
		c.die(fmt.Errorf("%s %w, and was tried for %v: %v", c.url, errGone, c.retryFor, err)) //nolint:errorlint // a cause to show, not to act on
		return
	}
	if lasted > firstContactRetry {
		c.notice("%s %v, and is tried for %v: %v", c.url, errGone, c.retryFor, err)
	}
	sleep(ctx, min(delay, c.retryFor-lasted))
}

func isTemporary(err error) bool {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status >= 500 && r.status != http.StatusNotImplemented || r.status == http.StatusRequestTimeout || r.status == http.StatusConflict
	}
	_, ok := errors.AsType[outage](err)
	return ok
}

func retryAfter(err error) time.Duration {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		return 0
	}
	seconds, _ := strconv.ParseInt(r.header.Get("Retry-After"), 10, 32) // optional
	return min(time.Duration(seconds)*time.Second, silenceLimit)
}

func (c *Client) explain(err error) error {
	r, ok := errors.AsType[*refusal](err)
	switch {
	case !ok || r.route == archiveRoute: // which gets no key, and may be another host's
		return err
	case r.status == http.StatusUnauthorized && c.key == "":
		return fmt.Errorf("%s wants a key (%w): store one with `lockstep login %s`", c.url, err, c.url)
	case r.status == http.StatusUnauthorized:
		return fmt.Errorf("%s does not take the stored key (%w): replace it with `lockstep login %s`", c.url, err, c.url)
	case r.status/100 == 3:
		return fmt.Errorf("%s redirects (%w), and a key goes to no other address: name the service's own", c.url, err)
	}
	return fmt.Errorf("%s answers %w", c.url, err)
}

func sleep(ctx context.Context, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}
