//go:build sdk

package sdktest

import (
	"context"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"lockstep/engine"
	"lockstep/internal/fixture"
	"lockstep/internal/host"
	"lockstep/internal/openai"
	"lockstep/model/chat"
)

func TestSDKOpenAI(t *testing.T) {
	t.Parallel()
	f := fixture.LoadWithTokenizer(t, "qwen3")
	s := startServer(t, "--model", f.Model, "--adapter", "team/tuned:1="+f.Adapter, "--state", t.TempDir())
	format, err := chat.Load(f.Model)
	must(t, err)
	scripted := httptest.NewServer(openai.New(openai.Options{Models: recitals{format}, Format: format, Context: 2048, Vocab: 1024}))
	t.Cleanup(scripted.Close)
	expected, err := json.Marshal(f.Short)
	must(t, err)
	runPython(t, newestPython, s.url, []string{"MODEL=" + f.Model, "EXPECTED=" + string(expected), "SCRIPTED_URL=" + scripted.URL},
		"-m", "unittest", "discover", "--verbose", "--start-directory", "testdata/openai_client")
}

// recitals has a model of every name, which says its name: random weights neither think nor call tools.
// The model "busy" has no room, and one whose name ends in "FAIL" breaks instead of ending its turn.
type recitals struct{ format *chat.Format }

func (recitals) Names(context.Context) ([]string, error) { return nil, nil }

func (r recitals) Open(_ context.Context, name string) (openai.Sampler, func(), error) {
	if name == "busy" {
		return nil, nil, host.ErrBusy
	}
	text, fails := strings.CutSuffix(name, "FAIL")
	if !fails {
		text += "<|im_end|>"
	}
	return recital{tokens: r.format.Tokenizer().Encode(text)}, func() {}, nil
}

type recital struct {
	openai.Sampler
	tokens []int32
}

func (r recital) Sample(_ context.Context, request engine.Request) ([]engine.Completion, error) {
	completions := make([]engine.Completion, request.Samples)
	for sample := range completions {
		c := &completions[sample]
		for ended := false; !ended; {
			if len(c.Tokens) == len(r.tokens) {
				return nil, errors.New("the device is lost")
			}
			token := r.tokens[len(c.Tokens)]
			c.Tokens, c.Logprobs = append(c.Tokens, token), append(c.Logprobs, -1)
			ended = request.Until(sample, c.Tokens, c.Logprobs) || slices.Contains(request.Stop, token) ||
				len(c.Tokens) == request.MaxTokens
		}
	}
	return completions, nil
}
