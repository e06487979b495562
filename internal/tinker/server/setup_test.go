package server

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/access"
	"lockstep/internal/fixture"
	"lockstep/internal/host"
	"lockstep/internal/safetensors"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/model/tokenizer"
)

const (
	tinyName    = "tiny"
	tinyContext = 128
	tinyEOS     = 2
)

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func mentions(t testing.TB, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("got %q, want it to mention %q", text, want)
	}
}

// eventually waits for what the server does in the background.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// rig is a server on a tiny model.
type rig struct {
	*Server
	t       *testing.T
	fixture fixture.Fixture
	url     string
}

func newRig(t *testing.T, limits Limits) *rig {
	t.Helper()
	return newRigOn(t, limits, t.TempDir())
}

func newRigOn(t *testing.T, limits Limits, stateDir string) *rig {
	t.Helper()
	return newRigOf(t, "qwen3", limits, stateDir)
}

func newRigOf(t *testing.T, family string, limits Limits, stateDir string) *rig {
	t.Helper()
	f := fixture.LoadWithTokenizer(t, family)
	base, err := lockstep.Open(t.Context(), f.Model, lockstep.Options{Device: "cpu", Threads: 1, Limits: engine.Limits{
		Memory: 1 << 30, Context: tinyContext, Rank: 16, Head: true, Trainers: 2, Snapshots: 4, StepTokens: 1024,
	}})
	noError(t, err)
	t.Cleanup(func() { noError(t, base.Close()) })
	options := Options{Host: host.New(base.Engine, host.Options{}), Model: tinyName, StopTokens: []int32{tinyEOS}, Limits: limits}
	t.Cleanup(options.Host.Close)
	options.Tokenizer, err = tokenizer.Load(f.Model)
	noError(t, err)
	digest, err := safetensors.ModelDigest(f.Model)
	noError(t, err)
	options.Store, err = store.Open(stateDir, store.Base{Name: tinyName, Digest: digest, Sites: base.Engine.Sites()})
	noError(t, err)
	t.Cleanup(func() { noError(t, options.Store.Close()) })

	r := &rig{Server: New(options), t: t, fixture: f}
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.ServeHTTP(w, request.WithContext(access.WithOwner(request.Context(), request.Header.Get("X-API-Key"))))
	}))
	r.url = listener.URL
	t.Cleanup(listener.Close)
	t.Cleanup(func() { r.Close() })
	return r
}

// restart keeps only the store.
func (r *rig) restart() {
	r.Close()
	r.Server = New(r.options)
}

// user is a client with a session. It speaks JSON unless protobuf is set.
type user struct {
	*rig
	key, session     string
	protobuf         bool
	models, samplers int64
}

func (r *rig) newUser(key string) *user {
	u := &user{rig: r, key: key}
	var opened wire.Session
	u.ask("create_session", wire.CreateSessionRequest{}, &opened)
	u.session = opened.SessionID
	return u
}

// post sends a string as it is, and anything else encoded.
func (u *user) post(route string, body any) reply {
	u.t.Helper()
	encoded, err := json.Marshal(body)
	noError(u.t, err)
	contentType := wire.JSON
	if text, is := body.(string); is {
		encoded = []byte(text)
	} else if forward, is := body.(wire.ForwardRequest); is && u.protobuf {
		encoded, contentType = forward.MarshalProto(), wire.Protobuf
	}
	request, err := http.NewRequestWithContext(u.t.Context(), http.MethodPost, u.url+wire.Prefix+route, bytes.NewReader(encoded))
	noError(u.t, err)
	request.Header.Set("X-API-Key", u.key)
	request.Header.Set("Content-Type", contentType)
	if u.protobuf {
		request.Header.Set("Accept", wire.Protobuf)
	}
	response, err := http.DefaultClient.Do(request)
	noError(u.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	noError(u.t, err)
	return reply{response.StatusCode, response.Header.Get("Content-Type"), answer}
}

func (u *user) ask(route string, body, into any) {
	u.t.Helper()
	answer := u.post(route, body)
	if answer.status != http.StatusOK {
		u.t.Fatalf("%s: status %d: %s", route, answer.status, answer.body)
	}
	noError(u.t, json.Unmarshal(answer.body, &into))
}

func (u *user) isRefused(route string, body any, status int, reason string) {
	u.t.Helper()
	answer := u.post(route, body)
	if answer.status != status || !bytes.Contains(answer.body, []byte(reason)) {
		u.t.Errorf("%s: got status %d and %s, want %d and %q", route, answer.status, answer.body, status, reason)
	}
}

func (u *user) start(route string, body any) (f wire.Future) {
	u.t.Helper()
	u.ask(route, body, &f)
	return f
}

func poll(f wire.Future) wire.FutureRequest { return wire.FutureRequest{RequestID: f.RequestID} }

// outcome waits for a future, and returns its failure's message, if any.
func (u *user) outcome(f wire.Future, into any) string {
	u.t.Helper()
	answer := u.post("retrieve_future", poll(f))
	for answer.status == http.StatusRequestTimeout {
		answer = u.post("retrieve_future", poll(f))
	}
	if answer.status != http.StatusOK {
		u.t.Fatalf("polling: status %d: %s", answer.status, answer.body)
	}
	message, hasProto := into.(interface{ UnmarshalProto([]byte) error })
	if answer.contentType == wire.Protobuf {
		noError(u.t, message.UnmarshalProto(answer.body))
		return ""
	}
	var failure wire.Failure
	if noError(u.t, json.Unmarshal(answer.body, &failure)); failure.Error == "" {
		same(u.t, hasProto && u.protobuf, false)
		noError(u.t, json.Unmarshal(answer.body, &into))
	}
	return failure.Error
}

func (u *user) await(f wire.Future, into any) {
	u.t.Helper()
	if failure := u.outcome(f, into); failure != "" {
		u.t.Fatal(failure)
	}
}

func (u *user) nextModel() wire.NewModel {
	u.models++
	return wire.NewModel{SessionID: u.session, ModelSeqID: new(u.models - 1), BaseModel: tinyName}
}

// learner is a user's model.
type learner struct {
	*user
	id    string
	calls int64
}

// newLearner always starts from the same weights.
func (u *user) newLearner() *learner {
	u.t.Helper()
	var made wire.Model
	u.await(u.start("create_model", wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: &wire.LoRAConfig{Rank: 4, Seed: new(wire.Seed(1))}}), &made)
	return &learner{user: u, id: made.ModelID}
}

func (l *learner) next() wire.Turn {
	l.calls++
	return wire.Turn{ModelID: l.id, SeqID: l.calls}
}

// textDatum scores each token after the first, with a weight of 1.
func textDatum(tokens ...int32) wire.Datum {
	targets, weights := new(wire.Tensor), new(wire.Tensor)
	for _, token := range tokens[1:] {
		targets.Ints, weights.Floats = append(targets.Ints, int64(token)), append(weights.Floats, 1)
	}
	return wire.Datum{Input: tokens[:len(tokens)-1], Inputs: map[string]*wire.Tensor{wire.TargetTokens: targets, wire.Weights: weights}}
}

func (l *learner) backward(data ...wire.Datum) wire.ForwardRequest {
	return wire.ForwardRequest{Turn: l.next(), Loss: wire.CrossEntropy, Data: data}
}

func (l *learner) step() wire.OptimStepRequest {
	return wire.OptimStepRequest{Turn: l.next(), Adam: &wire.AdamParams{LearningRate: 0.01, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8}}
}

func (u *user) run(request wire.ForwardRequest) (result wire.ForwardResult) {
	u.t.Helper()
	u.await(u.start("forward_backward", request), &result)
	return result
}

func (l *learner) gradNorm() float64 {
	l.t.Helper()
	var result wire.OptimStepResult
	l.await(l.start("optim_step", l.step()), &result)
	return result.Metrics[wire.MetricGradNorm]
}

func (l *learner) train() {
	l.t.Helper()
	l.start("forward_backward", l.backward(textDatum(5, 6, 7, 8)))
	l.gradNorm()
}

// probe returns logprobs that tell one model's weights from another's.
func (l *learner) probe() []float32 {
	l.t.Helper()
	request := l.backward(textDatum(5, 6, 7, 8))
	request.ForwardOnly = true
	return l.run(request).Logprobs[0].Floats
}

func (l *learner) save(route string, request wire.SaveRequest) (result wire.SaveResult) {
	l.t.Helper()
	request.Turn = l.next()
	l.await(l.start(route, request), &result)
	return result
}

func (l *learner) ephemeral(kind string) string {
	l.t.Helper()
	l.samplers++
	return l.save("save_weights_for_sampler", wire.SaveRequest{SamplerSeqID: new(l.samplers), Kind: kind}).SamplerID
}

func (u *user) samplerRequest(path string) wire.CreateSamplerRequest {
	u.samplers++
	return wire.CreateSamplerRequest{SessionID: u.session, SamplerSeqID: u.samplers, SamplerSource: wire.SamplerSource{BaseModel: tinyName, ModelPath: path}}
}

// newSampler makes a sampler of a path, or of the base.
func (u *user) newSampler(path string) string {
	u.t.Helper()
	var made wire.Sampler
	u.ask("create_sampling_session", u.samplerRequest(path), &made)
	return made.SamplerID
}

func sampleOf(sampler string, tokens int) wire.SampleRequest {
	return wire.SampleRequest{SamplerID: sampler, Prompt: wire.ModelInput{5, 6, 7, 8}, Params: wire.SamplingParams{MaxTokens: &tokens}}
}

func (u *user) draw(request wire.SampleRequest) (result wire.SampleResult) {
	u.t.Helper()
	u.await(u.start("asample", request), &result)
	return result
}

// probeSampler is probe for a sampler.
func (u *user) probeSampler(sampler string) []float32 {
	u.t.Helper()
	request := sampleOf(sampler, 1)
	request.PromptLogprobs = true
	return u.draw(request).PromptLogprobs[1:]
}

// stall keeps the engine busy until the returned function is called, so that work stays unfinished.
func (r *rig) stall() (resume func()) {
	stalled, resumed, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		_, err := r.engine.Sample(r.t.Context(), nil, engine.Request{Prompt: []int32{1}, Until: func(int, []int32, []float32) bool {
			close(stalled)
			select {
			case <-resumed:
			case <-r.t.Context().Done():
			}
			return true
		}})
		ended <- err
	}()
	<-stalled
	return func() {
		close(resumed)
		noError(r.t, <-ended)
	}
}
