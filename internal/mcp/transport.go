package mcp

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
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
	sent   bool // whether the server can have seen the request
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
	var sent atomic.Bool
	hooks := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { sent.Store(true) }}
	response, err := t.Transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), hooks)))
	if err == nil {
		if err = limitReply(request.Context(), request.Method, response); err != nil {
			response = nil
		}
	}
	if trace, traced := request.Context().Value(traceKey{}).(*trace); traced && request.Method != http.MethodDelete {
		trace.mu.Lock()
		defer trace.mu.Unlock()
		trace.last = outcome{sent: trace.last.sent || sent.Load(), err: err}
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
	} else {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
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
