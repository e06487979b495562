package server

import (
	"cmp"
	"time"
)

// Limits bounds what clients can make the server hold, all owners together. Zero values choose defaults.
type Limits struct {
	Sessions int // that are live
	Models   int // in training
	Samples  int // completions that were asked for and are not finished
	// QueueBytes covers requests that are not finished and results that nobody has fetched. Sampling may
	// fill only half, so that it cannot shut training out.
	QueueBytes int
	// Ephemeral is the most unnamed samplers that a model keeps. The least recently used go first.
	Ephemeral int

	SessionTimeout time.Duration // without a heartbeat or any other request, after which a session ends
	Poll           time.Duration // for which retrieve_future waits; the SDK gives up after 45 s
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Sessions:       cmp.Or(l.Sessions, 4096),
		Models:         cmp.Or(l.Models, 64),
		Samples:        cmp.Or(l.Samples, 16384),
		QueueBytes:     cmp.Or(l.QueueBytes, 1<<30),
		Ephemeral:      cmp.Or(l.Ephemeral, 64),
		SessionTimeout: cmp.Or(l.SessionTimeout, 5*time.Minute),
		Poll:           cmp.Or(l.Poll, 30*time.Second),
	}
}

// Limits on one request.
const (
	maxSamples     = 1024
	maxCells       = 1 << 23 // target tokens, or alternatives in a sample's result
	maxTopK        = 1024
	maxStops       = 256
	maxStopBytes   = 1024
	maxLoRATargets = 4096
	maxDetail      = 2000    // characters that are kept of why a session finished, which may be a whole traceback
	maxAhead       = 1 << 16 // how far a call's number may be ahead of the one that is due
)

// Limits on what stays loaded.
const (
	maxSessionSamplers = 1024
	maxSavedLoaded     = 16 // idle samplers of checkpoints, which can be read again
	// A model keeps fewer than Limits.Ephemeral samplers if they would pass these bytes, down to the minimum.
	ephemeralBytes = 512 << 20
	minEphemeral   = 8
)

const (
	// gapTimeout is how long calls wait for an earlier one to arrive. The SDK tries to send it for 5 minutes.
	gapTimeout = 6 * time.Minute
	// roomTimeout is how long a call waits for other clients' adapters to make room.
	roomTimeout = 2 * time.Minute
	// unfetchedLifetime is how long a result waits for its first poll.
	unfetchedLifetime = 30 * time.Minute
	// A fetched result is kept for so long, and within so many bytes for all, in case the reply was lost.
	fetchedLifetime = 2 * time.Minute
	fetchedBytes    = 64 << 20
	// futureBytes is what a future is charged beside its data.
	futureBytes = 2 << 10
)
