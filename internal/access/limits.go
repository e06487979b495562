package access

import (
	"cmp"
	"fmt"
	"time"
)

// Limits bounds what callers can make a server hold. Zero values choose the defaults of docs/limits.md.
type Limits struct {
	Body        int // bytes of one request, both as sent and decompressed
	InFlight    int // bytes of all bodies that are being read or handled
	Connections int // further ones wait to be accepted
	// Patience is the time for a request's headers, for its body to begin, and for a piece of a reply to be taken.
	Patience time.Duration
}

const (
	maxHeaderBytes = 32 << 10
	idleTimeout    = 75 * time.Second
	// minBodyRate, in bytes a second, is what a body must average once Patience is used up.
	minBodyRate = 16 << 10
	// freeBodyBytes of each body do not count as in flight, so that polls and heartbeats are never turned away.
	freeBodyBytes = 4 << 10
	// maxDecoders bounds the windows of decompressors, which a few bytes of input can make large.
	maxDecoders = 4
)

func (l Limits) withDefaults() Limits {
	l.Body = cmp.Or(l.Body, 64<<20)
	l.InFlight = cmp.Or(l.InFlight, 512<<20)
	l.Connections = cmp.Or(l.Connections, defaultConnections())
	l.Patience = cmp.Or(l.Patience, 30*time.Second)
	return l
}

// defaultConnections leaves a quarter of the process's files free, so that a crowd cannot make a save fail.
func defaultConnections() int {
	const most = 16384
	files, known := openFileLimit()
	if !known {
		return most
	}
	return int(min(files/4*3, most))
}

// exactSize never rounds, so that a client can keep to the limit that it is told.
func exactSize(bytes int) string {
	if bytes%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d bytes", bytes)
}
