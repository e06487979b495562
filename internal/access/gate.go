package access

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strconv"
	"sync/atomic"
	"time"
)

// Options says where a server listens and whom it serves.
type Options struct {
	Address string // host and port
	Keys    Keys
	Hosts   []string // further names that requests may be addressed to, as behind a proxy
	// CertFile and KeyFile, in PEM, turn on TLS.
	CertFile, KeyFile string
	Limits            Limits
	// Public tells the paths that a GET or HEAD may fetch without a key. nil means none.
	Public func(path string) bool
	// ErrorBody returns what a refusal sends as JSON, in the shape that the route's client shows.
	// nil gives {"detail": message}.
	ErrorBody func(r *http.Request, status int, message string) any
}

// Gate applies Options to the connections and requests of one server.
type Gate struct {
	options Options
	limits  Limits
	exposed bool // it listens beyond loopback
	hosts   []string
	tls     *tls.Config

	connections atomic.Int64
	inFlight    atomic.Int64
	decoders    chan struct{}
}

// New checks the options, and refuses to expose a server without keys. It does not listen yet.
func New(o Options) (*Gate, error) {
	host, port, err := net.SplitHostPort(o.Address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return nil, fmt.Errorf("--listen takes a host and a port, like 127.0.0.1:8000, and not %q", o.Address)
	}
	if host = hostOf(host); host == "localhost" {
		o.Address = net.JoinHostPort("127.0.0.1", port)
	}
	g := &Gate{options: o, limits: o.Limits.withDefaults(), exposed: !isLoopback(host), decoders: make(chan struct{}, maxDecoders)}
	if err := errors.Join(g.allowHosts(host), g.loadCertificate()); err != nil {
		return nil, err
	}
	switch {
	case g.exposed:
		err = o.Keys.checkExposed("other machines can reach a server on " + o.Address)
	case len(o.Hosts) > 0:
		err = o.Keys.checkExposed("--allow-host lets other machines reach the server through a proxy")
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Gate) loadCertificate() error {
	o := g.options
	if o.CertFile == "" && o.KeyFile == "" {
		return nil
	}
	if o.CertFile == "" || o.KeyFile == "" {
		return errors.New("TLS needs both --tls-cert and --tls-key")
	}
	certificate, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
	if err != nil {
		return fmt.Errorf("%s and %s must be a certificate and its private key, in PEM: %w", o.CertFile, o.KeyFile, err)
	}
	// Without HTTP/2, the limit on connections is also one on requests.
	g.tls = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	return nil
}

// Notices returns what is allowed but unwise about the options.
func (g *Gate) Notices() []string {
	notices := append([]string(nil), g.options.Keys.Notices...)
	if g.exposed && g.tls == nil {
		notices = append(notices, "without --tls-cert and --tls-key, keys and data cross the network unencrypted")
	}
	return notices
}

// Stats is what a gate holds now.
type Stats struct{ Connections, BodyBytes int }

// Stats never waits.
func (g *Gate) Stats() Stats {
	return Stats{Connections: int(g.connections.Load()), BodyBytes: int(g.inFlight.Load())}
}

// refusal is an answer that the gate gives in the handler's place.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refusef(status int, format string, args ...any) *refusal {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// Guard returns a handler that passes on to next only the requests that the gate admits.
func (g *Gate) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if g.crowded() {
			w.Header().Set("Connection", "close")
		}
		owner, refused := g.admit(r)
		if refused != nil {
			g.turnAway(w, r, refused)
			return
		}
		admitted := r.WithContext(WithOwner(r.Context(), owner))
		held := allowance{gate: g}
		defer held.release()
		if refused := g.loadBody(w, admitted, &held); refused != nil {
			held.release()
			g.turnAway(w, r, refused)
			return
		}
		next.ServeHTTP(w, admitted)
	})
}

func (g *Gate) admit(r *http.Request) (owner string, _ *refusal) {
	if !g.knowsHost(r.Host) {
		return "", refusef(http.StatusForbidden,
			"this server does not answer to the host %.100q: use its address, or start it with --allow-host and that name", hostOf(r.Host))
	}
	if isCrossOrigin(r) {
		return "", refusef(http.StatusForbidden, "requests from a web page of another origin are refused")
	}
	if owner, known := g.options.Keys.identify(r.Header); known {
		return owner, nil
	}
	if g.isPublic(r) {
		return anonymous, nil
	}
	return "", refusef(http.StatusUnauthorized, "this server needs one of its keys, in X-API-Key or as a bearer token in Authorization")
}

func (g *Gate) isPublic(r *http.Request) bool {
	fetches := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength == 0
	return fetches && g.options.Public != nil && path.Clean(r.URL.Path) == r.URL.Path && g.options.Public(r.URL.Path)
}

// turnAway answers at once, and then lets the client finish sending for a while. Most clients read no answer
// before that, and would take a closed connection for a fault to be retried.
func (g *Gate) turnAway(w http.ResponseWriter, r *http.Request, refused *refusal) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	g.Refuse(w, r, refused.status, refused.message)
	if control.Flush() != nil || r.ContentLength == 0 || refused.status == http.StatusRequestTimeout {
		return
	}
	_ = control.SetReadDeadline(time.Now().Add(g.limits.Patience))
	_, _ = io.Copy(io.Discard, r.Body)
}

// Refuse answers r with an error in the shape of Options.ErrorBody.
func (g *Gate) Refuse(w http.ResponseWriter, r *http.Request, status int, message string) {
	var body any = map[string]string{"detail": message}
	if g.options.ErrorBody != nil {
		body = g.options.ErrorBody(r, status, message)
	}
	text, err := json.Marshal(body)
	if err != nil {
		panic("access: ErrorBody returned what JSON cannot hold: " + err.Error())
	}
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = w.Write(text) // a client that has gone needs no answer
}
