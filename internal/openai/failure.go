package openai

import (
	"errors"
	"fmt"
	"net/http"

	"lockstep/engine"
	"lockstep/internal/host"
)

// statusClientLeft, as in nginx, keeps a client that hangs up from counting as an error of the server's.
const statusClientLeft = 499

// failure is an error as the client gets it.
type failure struct {
	status  int
	message string
	param   string // the parameter at fault, if there is one
	code    string
}

func (f *failure) Error() string { return f.message }

// invalid refuses a parameter. The message goes on from its name.
func invalid(param, format string, args ...any) *failure {
	return &failure{status: http.StatusBadRequest, param: param, message: param + " " + fmt.Sprintf(format, args...)}
}

// unsupported refuses what the API allows and this server cannot do.
func unsupported(param, format string, args ...any) *failure {
	f := invalid(param, format, args...)
	f.code = "unsupported_parameter"
	return f
}

func overloaded(message string) *failure {
	return &failure{status: http.StatusTooManyRequests, code: "rate_limit_exceeded", message: message}
}

func shuttingDown() *failure {
	return &failure{status: http.StatusServiceUnavailable, message: "the server is shutting down"}
}

// ErrorBody returns what to send as JSON for a request that is refused before it reaches a Handler.
func ErrorBody(status int, message string) any {
	f := &failure{status: status, message: message}
	switch status {
	case http.StatusUnauthorized:
		f.code = "invalid_api_key"
	case http.StatusTooManyRequests:
		f = overloaded(message)
	}
	return f.body()
}

func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	switch {
	case errors.Is(err, host.ErrBusy):
		return overloaded(err.Error())
	case errors.Is(err, host.ErrClosed):
		return &failure{status: http.StatusNotFound, param: "model", code: "model_not_found", message: err.Error()}
	case errors.Is(err, engine.ErrClosed):
		return shuttingDown()
	}
	return &failure{status: http.StatusInternalServerError, message: err.Error()}
}

func (f *failure) body() any {
	kind := "invalid_request_error"
	if f.status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if f.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return map[string]any{"error": map[string]any{
		"message": f.message, "type": kind, "param": orNull(f.param), "code": orNull(f.code),
	}}
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
