package mcp

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// maxIdleConnections lets a batch of episodes reuse its connections on the next turn.
const maxIdleConnections = 256

// A trace notes what became of the HTTP requests of one operation. The SDK's errors do not say whether
// a call reached the server, which decides whether it may be sent again.
type trace struct {
	mu   sync.Mutex
	last outcome
}

// An outcome is zero if no request was made.
type outcome struct {
	status int
	err    error // why there was no response
}

type traceKey struct{}

func withTrace(ctx context.Context) (context.Context, *trace) {
	t := &trace{}
	return context.WithValue(ctx, traceKey{}, t), t
}

func (t *trace) outcome() outcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last
}

// A dialError is a failure before any byte was sent.
type dialError struct{ error }

// unsent reports whether the server cannot have seen the request.
func (o outcome) unsent() bool {
	_, undialled := errors.AsType[dialError](o.err)
	return undialled || o == outcome{}
}

func (o outcome) refused() bool {
	return o.status == http.StatusUnauthorized || o.status == http.StatusForbidden
}

func (o outcome) busy() bool {
	return o.status == http.StatusTooManyRequests || o.status == http.StatusServiceUnavailable
}

// sessionLost is how a server that has restarted answers: 404 by the specification, and often 400.
func (o outcome) sessionLost() bool {
	return o.status == http.StatusNotFound || o.status == http.StatusBadRequest
}

type tracingTransport struct{ *http.Transport }

func (t tracingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.Transport.RoundTrip(request)
	if trace, traced := request.Context().Value(traceKey{}).(*trace); traced && request.Method != http.MethodDelete {
		trace.mu.Lock()
		defer trace.mu.Unlock()
		trace.last = outcome{err: err}
		if err == nil {
			trace.last.status = response.StatusCode
		}
	}
	return response, err
}

func newHTTPClient(dial Dial) *http.Client {
	transport := &http.Transport{MaxIdleConnsPerHost: maxIdleConnections, IdleConnTimeout: time.Minute}
	if dial == nil {
		transport.Proxy = http.ProxyFromEnvironment
	}
	transport.DialContext = func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		if dial != nil {
			conn, err = dial(ctx)
		} else {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
		}
		if err != nil {
			return nil, dialError{err}
		}
		return conn, nil
	}
	return &http.Client{Transport: tracingTransport{transport}, CheckRedirect: stayOnHost}
}

// stayOnHost keeps the URL, which a redirected request carries as its Referer, from other hosts.
func stayOnHost(request *http.Request, via []*http.Request) error {
	if request.URL.Hostname() != via[0].URL.Hostname() || len(via) > 5 {
		return http.ErrUseLastResponse
	}
	return nil
}
