package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"
)

// served is a running `lockstep serve`.
type served struct {
	*workspace
	cmd  *exec.Cmd
	url  string
	log  string // the path of its standard error
	http *http.Client
}

func (w *workspace) serve(flags ...string) *served {
	w.t.Helper()
	log, err := os.CreateTemp(w.dir, "log")
	check(w.t, err)
	s := &served{workspace: w, log: log.Name(), http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}}
	s.cmd = w.command(append([]string{"serve", "--model", w.Model, "--device", "cpu", "--listen", "127.0.0.1:0"}, flags...)...)
	s.cmd.Stderr = log
	stdout, err := s.cmd.StdoutPipe()
	check(w.t, errors.Join(err, s.cmd.Start(), log.Close()))
	w.t.Cleanup(s.kill)
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	port, ready := strings.CutPrefix(strings.TrimSpace(line), "listening on http://127.0.0.1:")
	if !ready {
		w.t.Fatalf("got %q in place of the address\n%s", line, w.read(s.log))
	}
	s.url = "http://127.0.0.1:" + port
	return s
}

func (s *served) kill() {
	_ = s.cmd.Process.Kill() // it may have ended already
	_ = s.cmd.Wait()         // reports the signal
}

type object = map[string]any

// statusError is an answer other than 200.
type statusError struct {
	status int
	body   string
}

func (e statusError) Error() string { return fmt.Sprint(e.status, " ", e.body) }

func statusOf(err error) int {
	answer, _ := errors.AsType[statusError](err)
	return answer.status
}

// caller speaks to a server under one key. Its requests are spelled out, so that they test the server's spelling.
type caller struct {
	*served
	key     string
	session string
	model   string
	calls   int // on the model
}

// open sends body as JSON, or without one a GET, and returns the reply's body.
func (c *caller) open(ctx context.Context, path string, body object) (io.ReadCloser, error) {
	method, content := http.MethodGet, io.Reader(nil)
	if body != nil {
		text, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		method, content = http.MethodPost, bytes.NewReader(text)
	}
	r, err := http.NewRequestWithContext(ctx, method, c.url+path, content)
	if err != nil {
		return nil, err
	}
	r.Header = http.Header{"X-Api-Key": {c.key}, "Content-Type": {"application/json"}}
	response, err := c.http.Do(r)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		text, _ := io.ReadAll(response.Body)
		return nil, errors.Join(statusError{response.StatusCode, string(text)}, response.Body.Close())
	}
	return response.Body, nil
}

func (c *caller) fetch(ctx context.Context, path string, body object) (string, error) {
	reply, err := c.open(ctx, path, body)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(reply)
	return string(text), errors.Join(err, reply.Close())
}

// tinkerReply has the fields of all the replies that these tests read.
type tinkerReply struct {
	Session   string `json:"session_id"`
	Request   string `json:"request_id"`
	Model     string `json:"model_id"`
	Sampler   string `json:"sampling_session_id"`
	Path      string
	Error     string
	Sequences []sequence
}

func (c *caller) post(ctx context.Context, route string, body object) (reply tinkerReply, err error) {
	text, err := c.fetch(ctx, "/api/v1/"+route, body)
	if err == nil && text != "" {
		err = json.Unmarshal([]byte(text), &reply)
	}
	return reply, err
}

func (c *caller) await(ctx context.Context, request string) (tinkerReply, error) {
	for {
		if reply, err := c.post(ctx, "retrieve_future", object{"request_id": request}); statusOf(err) != http.StatusRequestTimeout {
			return reply, err
		}
	}
}

// do returns a route's result, from its future if it has one.
func (c *caller) do(route string, body object) tinkerReply {
	c.t.Helper()
	reply, err := c.post(c.t.Context(), route, body)
	if err == nil && reply.Request != "" {
		reply, err = c.await(c.t.Context(), reply.Request)
	}
	if err != nil || reply.Error != "" {
		c.t.Fatalf("%s: %v %s\n%s", route, err, reply.Error, c.read(c.log))
	}
	return reply
}

func (c *caller) onModel(route string, body object) tinkerReply {
	c.t.Helper()
	c.calls++
	body["model_id"], body["seq_id"] = c.model, c.calls
	return c.do(route, body)
}

// trainer opens a session with a model in it.
func (s *served) trainer(key string) *caller {
	s.t.Helper()
	c := &caller{served: s, key: key}
	c.session = c.do("create_session", object{"tags": []string{}, "sdk_version": "test"}).Session
	c.model = c.do("create_model", object{"session_id": c.session, "model_seq_id": 0, "base_model": s.Model, "lora_config": object{"rank": 4}}).Model
	return c
}

func tokensOf(tokens ...int) object { return object{"chunks": []object{{"tokens": tokens}}} }

func (c *caller) step() {
	c.t.Helper()
	inputs := object{
		"target_tokens": object{"data": []int{2, 3, 4}, "dtype": "int64"},
		"weights":       object{"data": []float64{1, 1, 1}, "dtype": "float32"},
	}
	data := []object{{"model_input": tokensOf(1, 2, 3), "loss_fn_inputs": inputs}}
	c.onModel("forward_backward", object{"forward_backward_input": object{"data": data, "loss_fn": "cross_entropy"}})
	c.onModel("optim_step", object{"adam_params": object{"learning_rate": 0.01}})
}

// greedy samples from weights that were saved under a path, or from the base.
func (c *caller) greedy(source object) []sequence {
	c.t.Helper()
	source["prompt"], source["sampling_params"] = tokensOf(1, 2), object{"max_tokens": 4, "temperature": 0}
	return c.do("asample", source).Sequences
}

func (c *caller) saveAndSample(name string) (path string, sampled []sequence) {
	c.t.Helper()
	path = c.onModel("save_weights_for_sampler", object{"path": name}).Path
	return path, c.greedy(object{"model_path": path})
}

func TestSavedStateIsServedAfterAKill(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	first := w.serve().trainer("tml-any")
	first.step()
	state := first.onModel("save_weights", object{"path": "state"}).Path
	weights, saved := first.saveAndSample("saved")
	first.step()
	_, uninterrupted := first.saveAndSample("next")
	assertContains(t, w.fail("serve", "--model", w.Model, "--device", "cpu", "--listen", "127.0.0.1:0"), "another server", "--state")
	first.kill()

	second := w.serve().trainer("tml-another")
	if again := second.greedy(object{"model_path": weights}); !reflect.DeepEqual(again, saved) {
		t.Errorf("the saved sampler gives %v, but gave %v", again, saved)
	}
	second.onModel("load_weights", object{"path": state, "optimizer": true})
	second.step()
	if _, resumed := second.saveAndSample("next"); !reflect.DeepEqual(resumed, uninterrupted) || reflect.DeepEqual(resumed, saved) {
		t.Errorf("the resumed step gives %v, the uninterrupted one %v, and none %v", resumed, uninterrupted, saved)
	}
}

func TestServeKeepsKeysApartAndStopsOnASignal(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	mine, theirs := strings.TrimSpace(w.succeed("serve", "--new-key").stdout), strings.TrimSpace(w.succeed("serve", "--new-key").stdout)
	w.write("keys", "owner-one:"+mine)
	w.env = append(w.env, "LOCKSTEP_API_KEYS="+theirs)
	s := w.serve("--keys", "keys", "--state", "state", "--adapter", "tuned="+w.Adapter)
	owner, other, stranger := s.trainer(mine), &caller{served: s, key: theirs}, &caller{served: s, key: "tml-wrong"}
	path, _ := owner.saveAndSample("private")
	complete := func(model string) object { return object{"model": model, "prompt": "a", "max_tokens": 1} }
	for _, c := range []struct {
		who    *caller
		path   string
		body   object
		status int
		want   string
	}{
		{owner, "/v1/models", nil, 0, path},
		{owner, "/v1/completions", complete(path), 0, "choices"},
		{other, "/v1/completions", complete("tuned"), 0, "choices"},
		{other, "/v1/completions", complete(w.Model), 0, "choices"},
		{other, "/v1/completions", complete(path), http.StatusNotFound, `"error"`},
		{other, "/api/v1/get_info", object{"model_id": owner.model}, http.StatusNotFound, `"detail"`},
		{other, "/metrics", nil, 0, `lockstep_http_requests_total{code="200",route="POST /api/v1/create_model"} 1`},
		{other, "/models", nil, http.StatusNotFound, "base URL"},
		{stranger, "/healthz", nil, 0, `"ok"`},
		{stranger, "/api/v1/healthz", nil, 0, `"ok"`},
		{stranger, "/metrics", nil, http.StatusUnauthorized, `"detail"`},
		{stranger, "/v1/models", nil, http.StatusUnauthorized, `"code":"invalid_api_key"`},
	} {
		text, err := c.who.fetch(t.Context(), c.path, c.body)
		if all := fmt.Sprint(text, err); statusOf(err) != c.status || !strings.Contains(all, c.want) || strings.Contains(all, "owner-one") {
			t.Errorf("%s %v: got %s, want %d and %s", c.path, c.body, all, c.status, c.want)
		}
	}
	check(t, errors.Join(s.cmd.Process.Signal(syscall.SIGTERM), s.cmd.Wait()))
	log := w.read(s.log)
	assertContains(t, log, "memory plan", "chmod 600", "TINKER_BASE_URL="+s.url, "OPENAI_BASE_URL="+s.url+"/v1", "stopping")
	if strings.Contains(log, mine) || strings.Contains(log, theirs) {
		t.Errorf("a key is in the log:\n%s", log)
	}
}

func TestServeRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.env = append(w.env, "LOCKSTEP_API_KEYS=")
	for _, c := range []struct {
		flags string
		code  int
		want  string
	}{
		{"--model=", 2, "needs --model"},
		{"--memory 8", 2, "with its unit"},
		{"--trainers -1", 2, "from 1 to"},
		{"--keys=", 2, "name of a file"},
		{"--adapter a=x --adapter a=y", 2, "names two models"},
		{"--adapter a=absent", 1, "absent"},
		{"--allow-host gpu.test", 1, "needs a key"},
		{"--keys tml-typed-by-mistake", 1, "put the key itself in LOCKSTEP_API_KEYS"},
		{"--memory 100MiB", 1, "--memory"},
		{"--max-rank 2 --adapter a=" + w.Adapter, 1, "--max-rank"},
		{"--state .", 1, "not a server's state"},
	} {
		args := append([]string{"serve", "--model", w.Model, "--device", "cpu", "--listen", "127.0.0.1:0"}, strings.Fields(c.flags)...)
		assertContains(t, w.exit(c.code, "", args...).stderr, c.want)
	}
}
