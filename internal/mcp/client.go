package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// ErrUnavailable marks a failure of the server or of the way to it, for which the caller is not to blame.
var ErrUnavailable = errors.New("unavailable")

// Dial opens a connection to the server, in place of the network.
type Dial func(context.Context) (net.Conn, error)

// Tool is what a server says of one of its tools.
type Tool struct {
	Name, Description string
	Parameters        json.RawMessage // a JSON Schema, with its keys sorted
}

// Client is one session with a server, opened at first use and again when it is lost. It is safe for
// concurrent use.
type Client struct {
	address Address
	http    *http.Client
	current atomic.Pointer[session]

	connecting chan struct{} // a lock on the fields below that a context can give up on
	endpoints  []endpoint
	closed     bool
}

// New makes no request. dial may be nil.
func New(address Address, dial Dial) *Client {
	return &Client{
		address:    address,
		http:       newHTTPClient(dial),
		connecting: make(chan struct{}, 1),
		endpoints:  address.endpoints(),
	}
}

// Await waits for a server that is starting, for as long as ctx lasts.
func (c *Client) Await(ctx context.Context) error {
	return c.retry(ctx, func() (bool, error) {
		_, err := c.session(ctx)
		return mayPass(err), c.unavailable(err)
	})
}

// Tools returns every page of the server's list. It does not wait for a server that is down.
func (c *Client) Tools(ctx context.Context) ([]Tool, error) {
	s, err := c.session(ctx)
	if err != nil {
		return nil, c.unavailable(err)
	}
	var tools []Tool
	size := 0
	for tool, err := range s.Tools(ctx, nil) {
		switch {
		case ctx.Err() != nil:
			return nil, c.unavailable(context.Cause(ctx))
		case err != nil:
			return nil, c.unavailable(err)
		case len(tools) == maxTools:
			return nil, c.unavailable(fmt.Errorf("it lists more than %d tools", maxTools))
		}
		tools = append(tools, Tool{Name: tool.Name, Description: tool.Description, Parameters: parameters(tool.InputSchema)})
		if size += len(tool.Name) + len(tool.Description) + len(tools[len(tools)-1].Parameters); size > maxListBytes {
			return nil, c.unavailable(fmt.Errorf("its list of tools is over the limit of %d MiB", maxListBytes>>20))
		}
	}
	return tools, nil
}

// Call returns a tool's result as text. It waits for a server that is down or busy for as long as ctx
// lasts. If ctx ends while the tool runs, the error is its cause.
func (c *Client) Call(ctx context.Context, name string, arguments json.RawMessage) (text string, err error) {
	if len(arguments) == 0 {
		arguments = json.RawMessage("{}")
	}
	err = c.retry(ctx, func() (again bool, err error) {
		text, again, err = c.callOnce(ctx, &sdk.CallToolParams{Name: name, Arguments: arguments})
		return again, err
	})
	return text, err
}

func (c *Client) callOnce(ctx context.Context, call *sdk.CallToolParams) (text string, again bool, err error) {
	s, err := c.session(ctx)
	if err != nil {
		return "", mayPass(err), c.unavailable(err)
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	traced, trace := withTrace(context.WithValue(ctx, abortKey{}, abort))
	result, err := s.CallTool(traced, call)
	last := trace.outcome()
	switch rejection := rejectionOf(err, last); {
	case err == nil:
		text, err = c.answerOf(result)
		return text, false, err
	case ctx.Err() != nil && !last.sent && last.err != nil:
		return "", false, c.unavailable(fmt.Errorf("no connection: %w", context.Cause(ctx)))
	case ctx.Err() != nil:
		return "", false, context.Cause(ctx)
	case rejection != nil:
		return "", false, fmt.Errorf("%.2000s", c.address.hide(rejection.Message))
	case last.busy():
		return "", true, c.unavailable(errors.New(statusText(last.status)))
	}
	c.drop(s)
	return "", !last.sent || last.sessionLost(), c.unavailable(err)
}

// answerOf returns a result's text, which is the error if the tool failed.
func (c *Client) answerOf(result *sdk.CallToolResult) (string, error) {
	text := textOf(result)
	switch {
	case len(text) > maxResultBytes:
		return "", fmt.Errorf("the result has %d bytes, and the limit is %d MiB: have the tool return less", len(text), maxResultBytes>>20)
	case result.IsError:
		return "", errors.New(c.address.hide(text))
	}
	return text, nil
}

// rejectionOf returns the server's answer to a call that it read and would not run, such as one with
// wrong arguments. The SDK reports its own failures with the same type.
func rejectionOf(err error, last outcome) *jsonrpc.Error {
	answer, found := errors.AsType[*jsonrpc.Error](err)
	answered := last.status >= http.StatusOK && last.status < http.StatusMultipleChoices
	if found && (answered || answer.Code == jsonrpc.CodeInvalidParams) {
		return answer
	}
	return nil
}

// retry repeats attempt while it asks for that and ctx lasts.
func (c *Client) retry(ctx context.Context, attempt func() (again bool, err error)) error {
	var previous error
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		again, err := attempt()
		if err != nil && previous != nil && ctx.Err() != nil {
			return previous // the time went on waiting for the server
		}
		if !again {
			return err
		}
		previous = err
		select {
		case <-time.After(pause/2 + rand.N(pause)): // so that a batch does not come back all at once
		case <-ctx.Done():
			return err
		}
	}
}

// mayPass reports whether a failure to connect is worth another attempt.
func mayPass(err error) bool {
	return err != nil && !errors.Is(err, errClosed) && !errors.Is(err, errRefused)
}

// unavailable does not wrap err, whose text may hold the URL.
func (c *Client) unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the MCP server at %s is %w: %.500s", c.address, ErrUnavailable, c.address.hide(err.Error()))
}

// Close ends the session once the calls in progress have returned.
func (c *Client) Close() {
	c.connecting <- struct{}{}
	c.closed = true
	s := c.current.Swap(nil)
	<-c.connecting
	if s != nil {
		s.close()
	}
	c.http.CloseIdleConnections()
}
