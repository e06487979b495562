package hub

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

var errNoFile = errors.New("the hub has no such file")

// networkError is a request or a transfer that broke down, and may succeed if tried again.
type networkError struct{ cause error }

func (e *networkError) Error() string { return e.cause.Error() }

func (e *networkError) Unwrap() error { return e.cause }

// statusError is an answer that refuses a request.
type statusError struct {
	status     int
	code       string // the hub's X-Error-Code
	retryAfter time.Duration
	// certainlyAbsent is set when the hub itself says that the commit has no such file. A mirror's bare
	// 404 is not worth remembering in a cache that others share.
	certainlyAbsent bool
}

func newStatusError(response *http.Response) *statusError {
	seconds, _ := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32) // optional
	code := response.Header.Get("X-Error-Code")
	return &statusError{
		status:          response.StatusCode,
		code:            code,
		retryAfter:      time.Duration(seconds) * time.Second,
		certainlyAbsent: code == "EntryNotFound" && response.Header.Get("X-Repo-Commit") != "",
	}
}

func (e *statusError) Error() string {
	return fmt.Sprintf("HTTP %d %s", e.status, http.StatusText(e.status))
}

func (e *statusError) Is(target error) bool {
	return target == errNoFile && e.status == http.StatusNotFound
}

func (e *statusError) temporary() bool {
	return e.status >= 500 || e.status == http.StatusTooManyRequests || e.status == http.StatusRequestTimeout
}

// explain adds the likely fix to the failure of the first request for a model.
func (c *client) explain(err error) error {
	host := c.endpoint.Host
	if _, ok := errors.AsType[*networkError](err); ok {
		return fmt.Errorf("cannot reach %s (%w): check the network and HF_ENDPOINT, or give a model folder", host, err)
	}
	refusal, ok := errors.AsType[*statusError](err)
	if !ok {
		return err
	}
	token := "set HF_TOKEN to a token that may read it, or give one to `lockstep login hub`"
	if c.token != "" {
		token = "check that your token (HF_TOKEN, or that of `lockstep login hub` or `hf auth login`) is valid and may read it"
	}
	switch {
	case refusal.code == "GatedRepo":
		return fmt.Errorf("it is gated (%w): accept its terms at %s://%s/%s, and %s", err, c.endpoint.Scheme, host, c.model, token)
	case refusal.code == "EntryNotFound":
		return fmt.Errorf("it has no %s (%w): give a full Transformers model, not an adapter or a GGUF release", configFile, err)
	case refusal.status == http.StatusForbidden:
		return fmt.Errorf("%s denies access (%w): if the model is gated or private, %s", host, err, token)
	case refusal.status == http.StatusUnauthorized || refusal.status == http.StatusNotFound:
		// The hub does not tell strangers whether a private model exists.
		return fmt.Errorf("there is no such folder, and it was not found on %s (%w): check the spelling; if it is private or gated, %s",
			host, err, token)
	}
	return fmt.Errorf("%s answers %w: try again later", host, err)
}
