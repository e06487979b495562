package openai

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"lockstep/engine"
	"lockstep/model/chat"
)

type object = map[string]any

const (
	chatPath = "/v1/chat/completions"
	textPath = "/v1/completions"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

// loadFormat returns the small ChatML tokenizer, with one of package chat's test templates unless the name is "".
func loadFormat(t testing.TB, template string) *chat.Format {
	t.Helper()
	const testdata = "../../model/chat/testdata/"
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(testdata+"chatml")))
	if template != "" {
		source, err := os.ReadFile(testdata + "templates/" + template + ".jinja")
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), source, 0o600))
	}
	format, err := chat.Load(dir)
	check(t, err)
	return format
}

// shelf is Models of fixed samplers.
type shelf struct {
	samplers map[string]Sampler
	open     atomic.Int64
}

func (s *shelf) Names(context.Context) ([]string, error) {
	unlisted := func(name string) bool { return strings.HasPrefix(name, "unlisted") }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.samplers)), unlisted), nil
}

func (s *shelf) Open(_ context.Context, name string) (Sampler, func(), error) {
	if s.samplers[name] == nil {
		return nil, nil, ErrNoModel
	}
	s.open.Add(1)
	return s.samplers[name], func() { s.open.Add(-1) }, nil
}

// newHandler checks at the end of the test that every request has given back what it took.
func newHandler(t *testing.T, o Options, samplers map[string]Sampler) *Handler {
	models := &shelf{samplers: samplers}
	o.Models = models
	h := New(o)
	t.Cleanup(func() {
		same(t, "models left open", models.open.Load(), 0)
		same(t, "choices left in progress", h.Stats().Choices, 0)
	})
	return h
}

// script is a model whose every sample draws the same tokens, with logprobs -1, -2 and so on.
type script struct {
	Sampler
	tokens []int32
	after  func(ctx context.Context, drawn int) error // if set, runs after each token
	last   atomic.Pointer[engine.Request]
}

func (s *script) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	s.last.Store(&r)
	completions := make([]engine.Completion, r.Samples)
	for sample := range completions {
		c := &completions[sample]
		for ended := false; !ended; {
			token := s.tokens[len(c.Tokens)]
			c.Tokens, c.Logprobs = append(c.Tokens, token), append(c.Logprobs, -float32(len(c.Tokens)+1))
			ended = r.Until(sample, c.Tokens, c.Logprobs) || slices.Contains(r.Stop, token) || len(c.Tokens) == r.MaxTokens
			if s.after != nil {
				if err := s.after(ctx, len(c.Tokens)); err != nil {
					return nil, err
				}
			}
		}
	}
	return completions, nil
}

// scripted returns a handler whose model "m" says a text and ends its turn.
func scripted(t *testing.T, template, text string) (*Handler, *script) {
	format := loadFormat(t, template)
	s := &script{tokens: format.Tokenizer().Encode(text + "<|im_end|>")}
	return newHandler(t, Options{Format: format, Context: 2048, Vocab: 1024}, map[string]Sampler{"m": s}), s
}

// newRequest adds a model, and a prompt or messages, unless params has them.
func newRequest(t testing.TB, path string, params object) *http.Request {
	body := object{"model": "m", "prompt": "Hi"}
	if path == chatPath {
		body = object{"model": "m", "messages": []object{{"role": "user", "content": "Hi"}}}
	}
	maps.Copy(body, params)
	data, err := json.Marshal(body)
	check(t, err)
	return httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, bytes.NewReader(data))
}

func send(h *Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func with(params, more object) object {
	both := object{}
	maps.Copy(both, params)
	maps.Copy(both, more)
	return both
}

func decode[T any](t testing.TB, data string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(data), &value); err != nil {
		t.Fatalf("%v in %s", err, data)
	}
	return value
}
