package server

import (
	"errors"
	"fmt"
	"net/http"

	"lockstep/internal/host"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
)

var (
	errShutdown  = errors.New("the server is shutting down: when it is back, go on from a saved state")
	errCancelled = invalid("the client cancelled the request")
)

// refused is an error that the client caused or can cure.
type refused struct {
	status  int
	message string
}

func (r *refused) Error() string { return r.message }

// Is lets callers outside HTTP tell an unknown name as they do the store's.
func (r *refused) Is(target error) bool {
	return target == store.ErrNotFound && r.status == http.StatusNotFound
}

func refuse(status int, format string, args ...any) error {
	return &refused{status, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

// throttle asks the client to send the same request again later. The caller holds the mutex.
func (s *Server) throttle(format string, args ...any) error {
	s.stats.Throttled++
	return refuse(http.StatusTooManyRequests, format+": try again later", args...)
}

func statusOf(err error) int {
	if r, found := errors.AsType[*refused](err); found {
		return r.status
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, store.ErrExists), errors.Is(err, store.ErrInvalid), errors.Is(err, store.ErrLimit), errors.Is(err, store.ErrDamaged):
		return http.StatusBadRequest // not 409, which clients retry
	case errors.Is(err, host.ErrBusy):
		return http.StatusTooManyRequests
	case errors.Is(err, errShutdown):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// failureOf describes why a future failed. The engine's errors do not say whose fault they are.
func failureOf(err error) wire.Failure {
	category := "user"
	switch statusOf(err) {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		category = "server"
	case http.StatusInternalServerError:
		category = "unknown"
	}
	return wire.Failure{Error: err.Error(), Category: category}
}
