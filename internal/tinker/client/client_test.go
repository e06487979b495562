package client

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"lockstep/engine"
	"lockstep/internal/fixture"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
	"lockstep/model"
)

// mock is a service whose logprob of a token is minus its id, and whose gradient is the sum of the weights by token.
type mock struct {
	*httptest.Server
	config wire.ClientConfig

	mu        sync.Mutex
	overrides map[string]http.HandlerFunc // by route
	results   []any
	passes    []wire.ForwardRequest
	weights   map[int64]float32
}

func newMock(t *testing.T, config wire.ClientConfig) *mock {
	m := &mock{config: config, overrides: map[string]http.HandlerFunc{}, weights: map[int64]float32{}}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	return m
}

func (m *mock) override(route string, handler http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.overrides[route] = handler
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	route := strings.TrimPrefix(r.URL.Path, "/api/v1/")
	if handler := m.overrides[route]; handler != nil {
		handler(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	_ = json.NewEncoder(w).Encode(m.answer(route, body))
}

func (m *mock) answer(route string, body []byte) any {
	switch route {
	case "client/config":
		return m.config
	case "create_session":
		return wire.Session{SessionID: "s"}
	case "create_sampling_session":
		return wire.Sampler{SamplerID: "sampler"}
	case "retrieve_future":
		var poll struct {
			ID int `json:"request_id,string"`
		}
		_ = json.Unmarshal(body, &poll)
		return m.results[poll.ID]
	case "forward", "forward_backward":
		m.results = append(m.results, m.forward(body))
	default:
		m.results = append(m.results, wire.Model{ModelID: "m"})
	}
	return wire.Future{RequestID: fmt.Sprint(len(m.results) - 1)}
}

func (m *mock) forward(body []byte) any {
	var r wire.ForwardRequest
	if json.Unmarshal(body, &r) != nil && r.UnmarshalProto(body) != nil {
		return wire.Failure{Error: "malformed"}
	}
	m.passes = append(m.passes, r)
	var result wire.ForwardResult
	for _, d := range r.Data {
		logprobs := &wire.Tensor{}
		for row, token := range d.Inputs[wire.TargetTokens].Ints {
			logprobs.Floats = append(logprobs.Floats, -float32(token))
			if !r.ForwardOnly {
				m.weights[token] += d.Inputs[wire.Weights].Floats[row]
			}
		}
		result.Logprobs = append(result.Logprobs, logprobs)
	}
	return result
}

func (m *mock) dial(t *testing.T) *Client {
	c, err := Dial(t.Context(), Options{URL: m.URL, Key: "the-key", RetryFor: 100 * time.Millisecond})
	must(t, err)
	t.Cleanup(c.Close)
	must(t, c.StartSession(t.Context()))
	return c
}

func (m *mock) trainer(t *testing.T) *Trainer {
	trainer, err := m.dial(t).NewTrainer(t.Context(), TrainerOptions{Adapter: lora.Config{Rank: 1, Alpha: StandardAlpha}})
	must(t, err)
	return trainer
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// halfSquare has the derivative logp, so the mock's weight for a token must come to its id.
func halfSquare() engine.Loss {
	return engine.SumTokens(func(_, _ int, logp float64) (float64, float64) { return logp * logp / 2, logp })
}

func TestAWrongExpectationIsCorrectedAndNotTrustedAgain(t *testing.T) {
	m := newMock(t, wire.ClientConfig{Lockstep: &wire.Extensions{Version: wire.ExtensionsVersion}})
	trainer := m.trainer(t)
	data := []engine.Datum{{Tokens: []int32{1, 2, 3, 4}, Mask: []bool{false, false, true, false}}}
	for i, c := range []struct {
		expected    float32
		forwardOnly []bool
	}{{-3, []bool{false}}, {-1, []bool{false, false}}, {-3, []bool{true, false}}} {
		m.passes = nil
		result, err := trainer.ForwardBackwardExpecting(t.Context(), data, [][]float32{{c.expected}}, halfSquare())
		must(t, err)
		var forwardOnly []bool
		for _, r := range m.passes {
			forwardOnly = append(forwardOnly, r.ForwardOnly)
		}
		if result.Loss != 4.5 || m.weights[3] != float32(3*(i+1)) || !slices.Equal(forwardOnly, c.forwardOnly) {
			t.Errorf("call %d: got %+v, the weights %v and the passes %v", i, result, m.weights, forwardOnly)
		}
	}
}

func TestABatchIsSplitAsTheServiceAsks(t *testing.T) {
	m := newMock(t, wire.ClientConfig{MaxChunkData: 2})
	data := []engine.Datum{{Tokens: []int32{1, 2}}, {Tokens: []int32{1}}, {Tokens: []int32{1, 3, 4}}, {Tokens: []int32{1, 5}}}
	result, err := m.trainer(t).ForwardBackward(t.Context(), data, halfSquare())
	must(t, err)
	if got := fmt.Sprint(result.Logprobs, m.weights, len(m.passes)); got != "[[-2] [] [-3 -4] [-5]] map[2:2 3:3 4:4 5:5] 4" {
		t.Errorf("got %s", got)
	}
	for i, r := range m.passes {
		if r.SeqID != int64(i+1) || len(r.Data) != 2-i%2 {
			t.Errorf("request %d has number %d and %d sequences", i, r.SeqID, len(r.Data))
		}
	}
}

func TestAServiceThatIsGoneFailsEveryCall(t *testing.T) {
	m := newMock(t, wire.ClientConfig{})
	trainer := m.trainer(t)
	stats, err := trainer.OptimStep(t.Context(), engine.AdamW{})
	if must(t, err); !math.IsNaN(stats.GradNorm) {
		t.Errorf("a norm that was not reported is %v", stats.GradNorm)
	}
	m.override("retrieve_future", answering(http.StatusBadGateway, "no upstream"))
	_, err = trainer.OptimStep(t.Context(), engine.AdamW{})
	wantError(t, err, "no upstream")
	m.override("retrieve_future", nil)
	if _, later := trainer.Save(t.Context()); !errors.Is(err, errGone) || !errors.Is(later, errGone) || trainer.Updates() != 1 {
		t.Errorf("got %v, then %v, after %d updates", err, later, trainer.Updates())
	}
}

func TestNothingFollowsACallThatWasRefused(t *testing.T) {
	m := newMock(t, wire.ClientConfig{})
	trainer := m.trainer(t)
	m.override("optim_step", answering(http.StatusBadRequest, `{"detail": "no such rate"}`))
	_, err := trainer.OptimStep(t.Context(), engine.AdamW{})
	wantError(t, err, "no such rate")
	_, err = trainer.Save(t.Context())
	wantError(t, err, "no such rate")
}

func TestBackPressureOutlastsRetryFor(t *testing.T) {
	m := newMock(t, wire.ClientConfig{})
	trainer := m.trainer(t)
	refusals := 0
	m.override("optim_step", func(w http.ResponseWriter, r *http.Request) {
		if refusals++; refusals == 4 {
			delete(m.overrides, "optim_step")
		}
		answering(http.StatusTooManyRequests, "")(w, r)
	})
	_, err := trainer.OptimStep(t.Context(), engine.AdamW{})
	must(t, err)
}

func TestAFaultySampleIsAnError(t *testing.T) {
	m := newMock(t, wire.ClientConfig{})
	base := m.dial(t).Base(Model{Context: 3, Vocab: 10})
	for body, want := range map[string]string{
		`{"sequences": []}`:                                           "0 samples",
		`{"sequences": [{"tokens": [1]}]}`:                            "0 logprobs",
		`{"sequences": [{"tokens": [1,1,1], "logprobs": [0, 0, 0]}]}`: "1 to 2 tokens",
		`{"sequences": [{"tokens": [10], "logprobs": [0]}]}`:          "vocabulary",
		`{"error": "out of luck", "category": "server"}`:              "out of luck",
		`<html>`: "as the Tinker API does",
	} {
		m.override("retrieve_future", answering(http.StatusOK, body))
		_, err := base.Sample(t.Context(), engine.Request{Prompt: []int32{1}})
		wantError(t, err, want)
	}
	if _, err := base.Sample(t.Context(), engine.Request{Prompt: []int32{1, 2, 3}}); !errors.Is(err, engine.ErrContextFull) {
		t.Errorf("got %v for a full context", err)
	}
}

func TestACancelledSampleIsCancelledOnTheService(t *testing.T) {
	m := newMock(t, wire.ClientConfig{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelled := make(chan struct{}, 1)
	m.override("retrieve_future", func(w http.ResponseWriter, r *http.Request) {
		cancel()
		answering(http.StatusRequestTimeout, `{"type": "try_again"}`)(w, r)
	})
	m.override("cancel_future", func(http.ResponseWriter, *http.Request) { cancelled <- struct{}{} })
	_, err := m.dial(t).Base(Model{Context: 3}).Sample(ctx, engine.Request{Prompt: []int32{1}})
	if !errors.Is(err, context.Canceled) || len(cancelled) != 1 {
		t.Errorf("got %v, and %d cancellations", err, len(cancelled))
	}
}

func TestAnArchiveHasRoomForTwiceTheParameters(t *testing.T) {
	const parameters = 1 << 20
	f, m := fixture.Load(t, "qwen3"), newMock(t, wire.ClientConfig{})
	config, err := model.ReadConfig(f.Model)
	must(t, err)
	m.override("training_runs/s:train:0/checkpoints/sampler_weights/a/archive", http.RedirectHandler("/api/v1/large", http.StatusFound).ServeHTTP)
	m.override("large", func(w http.ResponseWriter, _ *http.Request) {
		archive, filler := tar.NewWriter(w), make([]byte, archiveSlack+7*parameters)
		_ = archive.WriteHeader(&tar.Header{Name: "filler", Size: int64(len(filler))})
		_, _ = archive.Write(filler)
		_ = errors.Join(archive.AddFS(os.DirFS(f.Adapter)), archive.Close())
	})
	_, err = m.dial(t).Download(t.Context(), Saved{Sampler: "tinker://s:train:0/sampler_weights/a"}, config.Sites(), parameters)
	must(t, err)
}

func TestTheKeyFollowsNoRedirect(t *testing.T) {
	f := fixture.Load(t, "qwen3")
	config, err := model.ReadConfig(f.Model)
	must(t, err)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/signed" || strings.Contains(fmt.Sprint(r.Header), "the-key") {
			t.Errorf("%s was asked for with %v", r.URL, r.Header)
		}
		archive := tar.NewWriter(w)
		_ = errors.Join(archive.AddFS(os.DirFS(f.Adapter)), archive.Close())
	}))
	defer elsewhere.Close()
	m := newMock(t, wire.ClientConfig{})
	c := m.dial(t)
	m.override("training_runs/s:train:0/checkpoints/sampler_weights/a/archive", http.RedirectHandler(elsewhere.URL+"/signed", http.StatusFound).ServeHTTP)
	got, err := c.Download(t.Context(), Saved{Sampler: "tinker://s:train:0/sampler_weights/a"}, config.Sites(), 0)
	must(t, err)
	want, err := lora.Read(f.Adapter, config.Sites())
	if must(t, err); !slices.Equal(got.Values, want.Values) {
		t.Error("the download is another adapter")
	}

	m.override("training_runs/s:train:0/checkpoints/sampler_weights/a/archive", http.RedirectHandler("/api/v1/locked", http.StatusFound).ServeHTTP)
	m.override("locked", answering(http.StatusUnauthorized, ""))
	_, err = c.Download(t.Context(), Saved{Sampler: "tinker://s:train:0/sampler_weights/a"}, config.Sites(), 0)
	if wantError(t, err, "401"); strings.Contains(fmt.Sprint(err), "login") {
		t.Errorf("a key that was not sent is blamed: %v", err)
	}

	m.override("client/config", http.RedirectHandler(elsewhere.URL+"/api", http.StatusTemporaryRedirect).ServeHTTP)
	_, err = Dial(t.Context(), Options{URL: m.URL, Key: "the-key"})
	wantError(t, err, "redirects")
}

func TestTargetsBecomeSwitches(t *testing.T) {
	for targets, want := range map[string]string{
		"":                                    "true true false true",
		"o_proj v_proj k_proj q_proj lm_head": "true false true true",
		"gate_proj up_proj down_proj":         "false true false true",
		"gate_proj up_proj down_proj q_proj":  "false true false false",
		"attention q_proj":                    "true false false true",
		"mlp lm_head":                         "false true true true",
		"down_proj gate_up_proj":              "false true false true",
		"gate_up_proj":                        "false false false false",
	} {
		config, exact := switches(strings.Fields(targets))
		if got := fmt.Sprint(*config.TrainAttn, *config.TrainMLP, *config.TrainUnembed, exact); got != want {
			t.Errorf("%q: got %s", targets, got)
		}
	}
}

func TestAnAnswerWithoutItsIDOrPathIsAnError(t *testing.T) {
	m := newMock(t, wire.ClientConfig{})
	trainer := m.trainer(t)
	m.override("retrieve_future", answering(http.StatusOK, "{}"))
	m.override("create_sampling_session", answering(http.StatusOK, "{}"))
	_, err := trainer.Save(t.Context())
	wantError(t, err, "no path")
	_, err = trainer.client.Policy(t.Context(), Model{}, Saved{Sampler: "tinker://a/b/c"})
	wantError(t, err, "no sampling_session_id")
	_, err = trainer.client.NewTrainer(t.Context(), TrainerOptions{Adapter: lora.Config{Rank: 1, Alpha: StandardAlpha}})
	wantError(t, err, "no model_id")
}

// overPipes returns the real HTTP client, whose every connection is a pipe to serve.
func overPipes(serve func(net.Conn)) *http.Client {
	client := newHTTPClient()
	transport := client.Transport.(*http.Transport)
	transport.Proxy, transport.Protocols = nil, new(http.Protocols)
	transport.Protocols.SetUnencryptedHTTP2(true)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go serve(theirs)
		return ours, nil
	}
	return client
}

func TestASilentAddressIsSoonGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // on a simulated clock
		ctx, cancel := context.WithTimeout(t.Context(), 21*time.Second)
		defer cancel()
		silent := overPipes(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
		_, err := dial(ctx, Options{URL: "http://localhost", RetryFor: time.Hour}, silent)
		wantError(t, err, "nothing came for 10s")
		time.Sleep(time.Hour) // for the connections to end
	})
}

// severable is a connection that, once severed, loses what is written to it, as a changed network does.
type severable struct {
	net.Conn
	severed *atomic.Bool
}

func (s severable) Write(p []byte) (int, error) {
	if s.severed.Load() {
		return len(p), nil
	}
	return s.Conn.Write(p)
}

// oneConnection is a net.Listener.
type oneConnection struct{ conn net.Conn }

func (l *oneConnection) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (*oneConnection) Close() error   { return nil }
func (*oneConnection) Addr() net.Addr { return &net.TCPAddr{} }

func TestADeadHTTP2ConnectionIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &http.Server{Handler: &mock{}, Protocols: new(http.Protocols)}
		server.Protocols.SetUnencryptedHTTP2(true)
		var connections atomic.Int32
		var severed atomic.Bool
		c, err := dial(t.Context(), Options{URL: "http://localhost", RetryFor: 2 * time.Minute}, overPipes(func(conn net.Conn) {
			if connections.Add(1) == 1 {
				conn = severable{conn, &severed}
			}
			_ = server.Serve(&oneConnection{conn})
		}))
		must(t, err)
		severed.Store(true)
		if err := c.StartSession(t.Context()); err != nil {
			t.Error(err)
		}
		c.Close()
		must(t, server.Close())
		time.Sleep(time.Hour)
	})
}
