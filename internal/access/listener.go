package access

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"
)

// Listen opens the gate's address, with its limits on connections, and TLS if that is configured.
func (g *Gate) Listen() (net.Listener, error) {
	tcp, err := net.Listen("tcp", g.options.Address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use: stop the program that listens there, or choose another port with --listen", g.options.Address)
	}
	if err != nil {
		return nil, err
	}
	limited := &listener{Listener: tcp, gate: g, places: make(chan struct{}, g.limits.Connections), closed: make(chan struct{})}
	if g.tls != nil {
		return tls.NewListener(limited, g.tls), nil
	}
	return limited, nil
}

// URL returns what a client calls to reach the address of one of the gate's listeners.
func (g *Gate) URL(address net.Addr) string {
	scheme := "http://"
	if g.tls != nil {
		scheme = "https://"
	}
	host, _, _ := net.SplitHostPort(g.options.Address)
	bound, port, _ := net.SplitHostPort(address.String())
	if host == "" {
		host = bound
	}
	return scheme + net.JoinHostPort(host, port)
}

// Server returns a server with the gate's limits on headers and idle connections. The handler is or calls a Guard.
func (g *Gate) Server(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:                      handler,
		ReadHeaderTimeout:            g.limits.Patience,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
	}
}

// crowded says that connections should not be kept after their request, so that those who wait get a turn.
func (g *Gate) crowded() bool { return g.connections.Load()*8 > int64(g.limits.Connections)*7 }

type listener struct {
	net.Listener
	gate   *Gate
	places chan struct{}
	closed chan struct{}
	close  sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case l.places <- struct{}{}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	accepted, err := l.Listener.Accept()
	if err != nil {
		<-l.places
		return nil, err
	}
	l.gate.connections.Add(1)
	leave := sync.OnceFunc(func() {
		l.gate.connections.Add(-1)
		<-l.places
	})
	return &connection{Conn: accepted, patience: l.gate.limits.Patience, leave: leave}, nil
}

func (l *listener) Close() error {
	l.close.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// connection gives up on a client that stops reading. A deadline for a whole reply would also end long streams.
type connection struct {
	net.Conn
	patience time.Duration
	leave    func()
}

func (c *connection) Write(data []byte) (written int, err error) {
	const piece = 256 << 10
	for written < len(data) && err == nil {
		if err = c.SetWriteDeadline(time.Now().Add(c.patience)); err == nil {
			var n int
			n, err = c.Conn.Write(data[written:min(written+piece, len(data))])
			written += n
		}
	}
	return written, err
}

// CloseWrite lets net/http deliver its last answer to a client that is still sending.
func (c *connection) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func (c *connection) Close() error {
	defer c.leave()
	return c.Conn.Close()
}
