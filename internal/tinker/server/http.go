package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"lockstep/internal/access"
	"lockstep/internal/tinker/wire"
)

// request is an HTTP request with its whole body.
type request struct {
	*http.Request
	owner string
	body  []byte
}

// handler answers with a value to send as JSON, or with a reply.
type handler func(request) (any, error)

// reply is an answer that is already encoded.
type reply struct {
	status      int
	contentType string
	body        []byte
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := h.answer(r)
	if err != nil {
		answer, _ = jsonReply(statusOf(err), wire.Problem{Detail: err.Error()}) // a string always encodes
	}
	if answer.status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", answer.contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(answer.body))) // the SDK retries a 400 without it
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body) // a client that has left will poll again
}

func (h handler) answer(r *http.Request) (reply, error) {
	var body bytes.Buffer
	if _, err := body.ReadFrom(r.Body); err != nil {
		if tooLarge, found := errors.AsType[*http.MaxBytesError](err); found {
			return reply{}, refuse(http.StatusRequestEntityTooLarge, "the body is larger than %d bytes: split the request", tooLarge.Limit)
		}
		return reply{}, refuse(http.StatusRequestTimeout, "the body did not arrive: %v", err)
	}
	value, err := h(request{Request: r, owner: access.Owner(r.Context()), body: body.Bytes()})
	if err != nil {
		return reply{}, err
	}
	if encoded, is := value.(reply); is {
		return encoded, nil
	}
	return jsonReply(http.StatusOK, value)
}

func jsonReply(status int, value any) (reply, error) {
	body, err := json.Marshal(value)
	return reply{status, wire.JSON, body}, err
}

func (r request) decode(into any) error {
	if err := json.Unmarshal(r.body, into); err != nil {
		return unreadable(err)
	}
	return nil
}

func unreadable(err error) error {
	if errors.Is(err, wire.ErrNotText) {
		return invalid("%v", err)
	}
	return invalid("the request cannot be read: %.300s", err.Error())
}

func (r request) isProtobuf() bool {
	return strings.HasPrefix(r.Header.Get("Content-Type"), wire.Protobuf)
}
func (r request) wantsProtobuf() bool { return strings.Contains(r.Header.Get("Accept"), wire.Protobuf) }

// withJSON decodes the body for serve.
func withJSON[Body any](serve func(request, Body) (any, error)) handler {
	return func(r request) (any, error) {
		var body Body
		if err := r.decode(&body); err != nil {
			return nil, err
		}
		return serve(r, body)
	}
}

func constant(value any) handler {
	return func(request) (any, error) { return value, nil }
}

func unknownRoute(r request) (any, error) {
	return nil, refuse(http.StatusNotFound, "this server has no route %s %.200q", r.Method, r.URL.Path)
}

// prefixed turns "POST name" into a pattern for the mux.
func prefixed(route string) string {
	method, path, _ := strings.Cut(route, " ")
	return fmt.Sprintf("%s %s%s", method, wire.Prefix, path)
}
