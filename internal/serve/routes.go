package serve

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"lockstep/internal/access"
	"lockstep/internal/openai"
)

const (
	healthPath       = "/healthz"
	tinkerHealthPath = "/api/v1/healthz"
	archivesPrefix   = "/archives/"
	openAIPrefix     = "/v1/"
)

func isPublic(path string) bool {
	return path == healthPath || path == tinkerHealthPath || strings.HasPrefix(path, archivesPrefix)
}

// errorBody gives an error the shape that the route's client shows to its user.
func errorBody(r *http.Request, status int, message string) any {
	if strings.HasPrefix(r.URL.Path, openAIPrefix) {
		return openai.ErrorBody(status, message)
	}
	return map[string]string{"detail": message}
}

// router is the server's handler: it measures a request, passes it through the gate, and contains its panic.
type router struct {
	gate    *access.Gate
	health  *health
	metrics *metrics
	guarded http.Handler
}

func newRouter(gate *access.Gate, h *health, m *metrics, tinker, openAI http.Handler) *router {
	mux := http.NewServeMux()
	mux.Handle("GET "+healthPath, h)
	mux.Handle("GET "+tinkerHealthPath, h)
	mux.Handle("GET /metrics", m.handler())
	mux.Handle("/api/v1/", tinker)
	mux.Handle(archivesPrefix, tinker)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		gate.Refuse(w, r, http.StatusNotFound, "no such route: the base URL is this server's address for Tinker, and that with /v1 for OpenAI")
	})
	guarded := gate.Guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, openAIPrefix) { // a mux would redirect the "//" in a model's id
			w.(*reply).route = openAIRoute(r.URL.Path)
			openAI.ServeHTTP(w, r)
			return
		}
		// Each mux on the way overwrites the pattern, so afterwards it is the most specific.
		defer func() { w.(*reply).route = r.Pattern }()
		mux.ServeHTTP(w, r)
	}))
	return &router{gate: gate, health: h, metrics: m, guarded: guarded}
}

func openAIRoute(path string) string {
	if path == "/v1/completions" || path == "/v1/chat/completions" || path == "/v1/models" {
		return path
	}
	return openAIPrefix
}

func (rt *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sent := &reply{ResponseWriter: w, route: "refused"}
	start := time.Now()
	defer func() {
		if sent.status/100 == 3 { // for a redirect, a mux may take the pattern from the client's path
			sent.route = "redirect"
		}
		rt.metrics.observe(sent.route, cmp.Or(sent.status, http.StatusOK), time.Since(start))
	}()
	defer rt.contain(sent, r)
	rt.guarded.ServeHTTP(sent, r)
}

// contain turns a panic into an error for this request. It may have left shared state broken, so health fails.
func (rt *router) contain(sent *reply, r *http.Request) {
	cause := recover()
	if cause == nil {
		return
	}
	if err, _ := cause.(error); errors.Is(err, http.ErrAbortHandler) {
		panic(cause)
	}
	rt.health.panicked(cause)
	if sent.status != 0 {
		panic(http.ErrAbortHandler) // so that half a reply does not pass for a whole one
	}
	clear(sent.Header())
	sent.Header().Set("X-Should-Retry", "false")
	rt.gate.Refuse(sent, r, http.StatusInternalServerError, "this request met a bug in the server, whose log has the details")
}

// reply notes what a handler answered.
type reply struct {
	http.ResponseWriter
	route  string
	status int // 0 until something is sent
}

func (r *reply) WriteHeader(status int) {
	r.status = cmp.Or(r.status, status)
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) Write(data []byte) (int, error) {
	r.status = cmp.Or(r.status, http.StatusOK)
	return r.ResponseWriter.Write(data)
}

// FlushError is what http.ResponseController calls.
func (r *reply) FlushError() error {
	r.status = cmp.Or(r.status, http.StatusOK)
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }
