package mcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

var (
	errClosed  = errors.New("the client has been closed")
	errRefused = errors.New("check the key in its URL")
)

// A session is one connection to the server.
type session struct {
	*sdk.ClientSession
	end context.CancelFunc
}

func (s *session) close() {
	_ = s.Close() // the server may be gone
	s.end()
}

// session returns the current session, and opens one if there is none.
func (c *Client) session(ctx context.Context) (*session, error) {
	if s := c.current.Load(); s != nil {
		return s, nil
	}
	select {
	case c.connecting <- struct{}{}:
		defer func() { <-c.connecting }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if c.closed {
		return nil, errClosed
	}
	if s := c.current.Load(); s != nil {
		return s, nil
	}
	s, err := c.findEndpoint(ctx)
	c.current.Store(s)
	return s, err
}

// drop makes the next call open a new session. Calls in progress on the old one may finish.
func (c *Client) drop(s *session) {
	if c.current.CompareAndSwap(s, nil) {
		go s.close()
	}
}

// findEndpoint keeps the first guess that works as the only one.
func (c *Client) findEndpoint(ctx context.Context) (*session, error) {
	var first error
	for _, e := range c.endpoints {
		s, last, err := c.connect(ctx, e)
		switch {
		case err == nil:
			c.endpoints = []endpoint{e}
			return s, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case last.err != nil:
			return nil, last.err
		case last.refused():
			return nil, fmt.Errorf("%s: %w", statusText(last.status), errRefused)
		case last.busy():
			return nil, errors.New(statusText(last.status))
		case first == nil && last.status >= http.StatusMultipleChoices:
			first = errors.New(statusText(last.status))
		case first == nil:
			first = err
		}
	}
	return nil, fmt.Errorf("it does not speak MCP at that path, at /mcp or at /sse (%w)", first)
}

func (c *Client) connect(ctx context.Context, e endpoint) (*session, outcome, error) {
	// An SSE stream lasts only as long as the context that opened it, so ctx may end the handshake alone.
	life, end := context.WithCancel(context.Background())
	detach := context.AfterFunc(ctx, end)
	life, trace := withTrace(life)
	var transport sdk.Transport = &sdk.StreamableClientTransport{Endpoint: e.url, HTTPClient: c.http, DisableStandaloneSSE: true}
	if e.sse {
		transport = &sdk.SSEClientTransport{Endpoint: e.url, HTTPClient: c.http}
	}
	connected, err := sdk.NewClient(&sdk.Implementation{Name: "lockstep", Version: "1"}, nil).Connect(life, transport, nil)
	detach()
	if err != nil {
		end()
		return nil, trace.outcome(), err
	}
	return &session{connected, end}, outcome{}, nil
}

func statusText(status int) string {
	return fmt.Sprintf("HTTP %d %s", status, http.StatusText(status))
}
