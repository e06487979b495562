package serve

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"lockstep/internal/access"
	"lockstep/internal/console"
	"lockstep/internal/fixture"
	"lockstep/internal/openai"
	"lockstep/kernels"
	"lockstep/kernels/cpu"
)

// endless is Models that stops the server, and then takes as long as it is allowed.
type endless struct {
	openai.Models
	stopServer func()
}

func (e endless) Open(ctx context.Context, _ string) (openai.Sampler, func(), error) {
	e.stopServer()
	<-ctx.Done()
	return nil, nil, ctx.Err()
}

func TestARequestThatOutlastsTheGraceIsToldWhy(t *testing.T) {
	gate, err := access.New(access.Options{Address: "127.0.0.1:0"})
	check(t, err)
	log := console.New(io.Discard)
	s := &service{gate: gate, health: &health{log: log}, options: Options{
		Model: fixture.LoadWithTokenizer(t, "qwen3").Model, State: t.TempDir(), Out: io.Discard, Log: log,
		OpenDevice: func() (kernels.Backend, error) { return cpu.Open(cpu.Options{Threads: 1}) },
	}}
	defer func() { check(t, s.close()) }()
	check(t, s.open(t.Context()))
	ctx, stop := context.WithCancel(t.Context())
	s.openAI = openai.New(openai.Options{Models: endless{stopServer: stop}})
	listener, err := gate.Listen()
	check(t, err)
	ended := make(chan error, 1)
	go func() { ended <- s.serve(ctx, listener) }()
	defer func() { stop(); check(t, <-ended) }()

	response, err := http.Post(gate.URL(listener.Addr())+"/v1/completions", "application/json", strings.NewReader(`{"model": "m", "prompt": "a"}`))
	check(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusServiceUnavailable || !strings.Contains(string(body), "shutting down") {
		t.Errorf("got %d %s, and error %v", response.StatusCode, body, err)
	}
}
