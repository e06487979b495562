package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const (
	maxTools       = 10_000   // ends a list whose pages go round in a circle
	maxListBytes   = 16 << 20 // of all tools' names, descriptions and schemas
	maxReplyBytes  = 16 << 20 // as it is sent, images included; the SDK has the same limit for an event
	maxResultBytes = 4 << 20  // of the text that the model would read
)

var errLongReply = fmt.Errorf("the reply is over the limit of %d MiB: have the tool return less", maxReplyBytes>>20)

// abortKey is where a call's context holds the function that cancels it.
type abortKey struct{}

// limitReply fails the request alone if its reply is too long. The SDK would read any length, and end the session,
// with its other calls, at an error in reading.
func limitReply(ctx context.Context, method string, response *http.Response) error {
	isStream := strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
	if isStream && method == http.MethodGet && response.StatusCode == http.StatusOK {
		return nil // it carries all of a session's replies
	}
	body := &limitedBody{ReadCloser: response.Body, left: maxReplyBytes}
	body.abort, _ = ctx.Value(abortKey{}).(context.CancelCauseFunc)
	if isStream {
		response.Body = body
		return nil
	}
	content, err := io.ReadAll(body)
	response.Body = io.NopCloser(bytes.NewReader(content))
	return errors.Join(err, body.Close())
}

type limitedBody struct {
	io.ReadCloser
	left  int
	abort context.CancelCauseFunc // may be nil
}

func (b *limitedBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if b.left -= count; b.left >= 0 {
		return count, err
	}
	if b.abort != nil {
		b.abort(errLongReply)
	}
	return 0, errLongReply
}
