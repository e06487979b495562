//go:build sdk

package sdktest

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"testing"
)

// hit is a request that the server answered.
type hit struct {
	method, path string
	status       int
}

// proxy stands between a client and its server, and records what is answered. The client's suite steers it:
//
//	/control/drop?path=P     the next request for P reaches the server, but its reply is lost
//	/control/hold?path=P     the next request for P is never answered
//	/control/armed           how many of those have not happened yet
//	/control/count?path=P    how many requests for P the server has answered
//	/control/restart         kills the server with SIGKILL, and starts another with the same arguments
type proxy struct {
	url  string
	t    *testing.T
	args []string

	mu     sync.Mutex
	server server
	hits   []hit
	faults map[string]string // "drop" or "hold", by path
}

func startProxy(t *testing.T, serverArgs ...string) *proxy {
	p := &proxy{t: t, args: serverArgs, server: startServer(t, serverArgs...), faults: map[string]string{}}
	front := httptest.NewServer(p)
	t.Cleanup(front.Close)
	p.url = front.URL
	return p
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if command, found := strings.CutPrefix(r.URL.Path, "/control/"); found {
		answer, err := p.control(command, r.URL.Query().Get("path"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, answer)
		return
	}
	switch p.takeFault(r.URL.Path) {
	case "drop":
		p.forward(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	case "hold":
		_, _ = io.Copy(io.Discard, r.Body) // a disconnect is noticed only after the body
		<-r.Context().Done()
	default:
		p.forward(w, r)
	}
}

func (p *proxy) takeFault(path string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer delete(p.faults, path)
	return p.faults[path]
}

// forward keeps the Host header, so that download links lead back through the proxy.
func (p *proxy) forward(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	address := strings.TrimPrefix(p.server.url, "http://")
	p.mu.Unlock()
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", address },
		ModifyResponse: func(reply *http.Response) error {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.hits = append(p.hits, hit{r.Method, r.URL.Path, reply.StatusCode})
			return nil
		},
		ErrorLog: log.New(io.Discard, "", 0),
	}).ServeHTTP(w, r)
}

func (p *proxy) control(command, path string) (answer int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch command {
	case "drop", "hold":
		p.faults[path] = command
	case "armed":
		answer = len(p.faults)
	case "count":
		for _, h := range p.hits {
			if h.path == path {
				answer++
			}
		}
	case "restart":
		p.server.kill()
		p.server, err = launch(p.t, p.args...)
	default:
		err = errors.New("no such command")
	}
	return answer, err
}

func (p *proxy) answered() []hit {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.hits)
}
