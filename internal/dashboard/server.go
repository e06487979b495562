package dashboard

import (
	"errors"
	"log"
	"net"
	"net/http"
	"strings"

	"lockstep/internal/access"
	"lockstep/internal/console"
)

// DefaultAddress is beside that of `lockstep serve`.
const DefaultAddress = "127.0.0.1:8765"

// Options says what a server shows, and to whom.
type Options struct {
	Folders Source
	Access  access.Options
	AnyPort bool // take a free port if the address's cannot be had
	Log     *console.Console
}

// Server is a dashboard that is being served.
type Server struct {
	URL    string
	Failed <-chan error // gets the reason, if it stops before Close
	server *http.Server
}

// Start listens, and serves in the background.
func Start(o Options) (*Server, error) {
	o.Access.Public = isPublic
	gate, err := access.New(o.Access)
	if err != nil {
		return nil, err
	}
	listener, err := gate.Listen()
	if err != nil && o.AnyPort {
		host, _, _ := net.SplitHostPort(o.Access.Address)
		o.Access.Address, o.AnyPort = net.JoinHostPort(host, "0"), false
		return Start(o)
	}
	if err != nil {
		return nil, err
	}
	for _, notice := range gate.Notices() {
		o.Log.Printf("notice: %s", notice)
	}
	server, failed := gate.Server(gate.Guard(Handler(o.Folders))), make(chan error, 1)
	server.ErrorLog = log.New(access.QuietHandshakes{Writer: logWriter{o.Log}}, "dashboard: ", 0)
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			failed <- err
		}
	}()
	return &Server{URL: gate.URL(listener.Addr()), Failed: failed, server: server}, nil
}

// Close ends all requests at once. None has anything to finish.
func (s *Server) Close() { _ = s.server.Close() }

// logWriter keeps net/http's complaints, which may quote a client, from writing to the terminal directly.
type logWriter struct{ log *console.Console }

func (w logWriter) Write(text []byte) (int, error) {
	w.log.Printf("%s", strings.TrimSpace(string(text)))
	return len(text), nil
}
