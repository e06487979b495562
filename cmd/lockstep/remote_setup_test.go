package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// remoteService is `lockstep serve` for a workspace's model.
type remoteService struct {
	url, setting string
	cmd          *exec.Cmd
}

func (w *workspace) startService(state string, flags ...string) remoteService {
	w.t.Helper()
	cmd := w.command(append([]string{"serve", "--model", w.Model, "--listen", "127.0.0.1:0", "--state", state}, flags...)...)
	if len(flags) == 0 {
		cmd.Args = append(cmd.Args, "--device", "cpu", "--memory", "1GiB", "--max-rank", "16")
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	check(w.t, err)
	check(w.t, cmd.Start())
	s := remoteService{cmd: cmd}
	w.t.Cleanup(s.kill)
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	address, ready := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ready {
		s.kill()
		w.t.Fatalf("serve said %q and %s", line, &stderr)
	}
	s.url, s.setting = address, "engine.url="+address
	return s
}

func (s remoteService) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

// behind returns the setting for a proxy whose handler may pass requests on to the service.
func (s remoteService) behind(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, body []byte, service http.Handler)) string {
	target, err := url.Parse(s.url)
	check(t, err)
	service := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	service.ErrorLog = log.New(io.Discard, "", 0) // some tests kill the service
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		handle(w, r, body, service)
	}))
	t.Cleanup(proxy.Close)
	return "engine.url=" + proxy.URL
}

// disguised hides that the service is Lockstep, and fails the test if an extension is used all the same.
func (s remoteService) disguised(t *testing.T) string {
	extension := regexp.MustCompile(`"(alpha|targets|strict_seed|first_sample|train|fresh|loss_fn_config)":|"data":\[-1,|unload_sampler`)
	return s.behind(t, func(w http.ResponseWriter, r *http.Request, body []byte, service http.Handler) {
		if extension.Match(append(body, r.URL.Path...)) || len(body) > 0 && !json.Valid(body) {
			t.Errorf("%s was sent %.300q", r.URL.Path, body)
		}
		if strings.HasSuffix(r.URL.Path, "/client/config") {
			_, _ = io.WriteString(w, `{"fwdbwd_max_chunk_len": 3}`)
			return
		}
		r.Header.Set("Accept", "application/json")
		service.ServeHTTP(w, r)
	})
}

// unreliable turns away the first request for each route. It passes on the second, but loses the reply.
func (s remoteService) unreliable(t *testing.T) string {
	var mu sync.Mutex
	seen := map[string]int{}
	return s.behind(t, func(w http.ResponseWriter, r *http.Request, _ []byte, service http.Handler) {
		mu.Lock()
		seen[r.URL.Path]++
		count := seen[r.URL.Path]
		mu.Unlock()
		switch count {
		case 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case 2:
			service.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			service.ServeHTTP(w, r)
		}
	})
}
