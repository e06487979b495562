package client

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep"
	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/fixture"
	"lockstep/internal/host"
	"lockstep/internal/safetensors"
	"lockstep/internal/tinker/server"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
	"lockstep/model/chat"
)

// serveTiny returns a tiny model, and a client of a Lockstep service that has it.
func serveTiny(t *testing.T) (*lockstep.Model, *chat.Format, *Client, Model) {
	dir := fixture.LoadWithTokenizer(t, "qwen3").Model
	limits := engine.Limits{Memory: 1 << 30, Context: 256, Rank: 8, Snapshots: 4}
	base, err := lockstep.Open(t.Context(), dir, lockstep.Options{Device: "cpu", Threads: 1, Limits: limits})
	must(t, err)
	t.Cleanup(func() { must(t, base.Close()) })
	format, err := base.Chat()
	must(t, err)
	options := server.Options{Host: host.New(base.Engine, host.Options{}), Model: "tiny", Tokenizer: format.Tokenizer(), StopTokens: format.StopTokens()}
	t.Cleanup(options.Host.Close)
	digest, err := safetensors.ModelDigest(dir)
	must(t, err)
	options.Store, err = store.Open(t.TempDir(), store.Base{Name: "tiny", Digest: digest, Sites: base.Engine.Sites()})
	must(t, err)
	t.Cleanup(func() { must(t, options.Store.Close()) })
	service := server.New(options)
	listener := &mock{Server: httptest.NewServer(service)}
	t.Cleanup(listener.Close)
	t.Cleanup(func() { service.Close() })
	return base, format, listener.dial(t), Model{Name: "tiny", Context: limits.Context, Vocab: base.Engine.Config().Vocab}
}

// stopping is an agent that takes two turns, which end at its strings. Its reward is its sample's number.
type stopping []string

func (stop stopping) Play(ctx context.Context, a *grpo.Attempt) (grpo.Episode, error) {
	c := a.Converse(nil, nil)
	for range 2 {
		c.Add(chat.Message{Role: "user", Content: "Go on."})
		if _, err := c.Reply(ctx, stop...); err != nil {
			return grpo.Episode{}, err
		}
	}
	episode := c.End()
	episode.Total = float64(a.Sample)
	return episode, nil
}

func TestStopStringsGiveTheLocalTokens(t *testing.T) {
	const samples, maxTokens = 4, 30
	base, format, c, m := serveTiny(t)
	play := func(p grpo.Policy) (sequences []grpo.Sequence, tokens int) {
		rollout := grpo.Rollout{GroupSize: samples, MaxTokens: maxTokens, Temperature: 1}
		groups, err := grpo.Evaluate(t.Context(), p, format, grpo.ProblemList{{Agent: stopping{"e", "t "}}}, grpo.Evaluation{Rollout: rollout})
		must(t, err)
		for _, episode := range groups[0].Episodes {
			sequences = append(sequences, episode.Sequences...)
		}
		return sequences, grpo.Summarize(groups).TokensSampled
	}
	want, tokens := play(grpo.NewPolicy(base.Engine, nil))
	if tokens > samples*maxTokens {
		t.Fatalf("%d tokens were sampled, so the strings seldom ended a turn", tokens)
	}
	for name, p := range map[string]grpo.Policy{"told": c.Base(m), "not told": struct{ grpo.Policy }{c.Base(m)}} {
		if got, _ := play(p); !reflect.DeepEqual(got, want) {
			t.Errorf("a service that is %s the strings gave %v, want %v", name, got, want)
		}
	}
}

func TestASampleThatPassedAStopTokenIsCut(t *testing.T) {
	m := newMock(t, wire.ClientConfig{})
	m.override("asample", func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), `"stop":["end"]`) {
			t.Errorf("the service was sent %s", body)
		}
		answering(http.StatusOK, `{"request_id": "0"}`)(w, r)
	})
	m.override("retrieve_future", answering(http.StatusOK, `{"sequences": [{"tokens": [1, 2, 3], "logprobs": [-1, -2, -3], "stop_reason": "length"}]}`))
	r := engine.Request{Prompt: []int32{1}, Stop: []int32{2}, Until: func(int, []int32, []float32) bool { return false }}
	got, err := m.dial(t).Base(Model{Context: 4, Vocab: 10}).(*policy).SampleUntil(t.Context(), r, []string{"end"})
	must(t, err)
	if !slices.Equal(got[0].Tokens, []int32{1, 2}) || len(got[0].Logprobs) != 2 || got[0].Truncated {
		t.Errorf("got %+v", got)
	}
}

func TestRolloutsOverlapTrainingOnAService(t *testing.T) {
	_, format, c, m := serveTiny(t)
	trainer, err := c.NewTrainer(t.Context(), TrainerOptions{Model: m, Adapter: lora.Config{Rank: 8, Alpha: 16}})
	must(t, err)
	defer trainer.Close()
	config := grpo.DefaultConfig()
	config.MaxSteps, config.MaxStaleness, config.MaxTokens, config.KLPenalty = 4, 2, 8, 0
	must(t, grpo.Train(t.Context(), trainer, format, grpo.ProblemList{{Agent: stopping{"e"}}}, config, func(s grpo.Step) error {
		if s.Staleness.Max > 2 || s.LogprobGap > 0 || !(s.GradNorm > 0) {
			t.Errorf("step %d: lags %+v, gap %v, norm %v", s.Number, s.Staleness, s.LogprobGap, s.GradNorm)
		}
		return nil
	}))
	if trainer.Updates() != 4 || trainer.inexact {
		t.Errorf("there were %d updates; stale tokens were taken for an inexact service: %v", trainer.Updates(), trainer.inexact)
	}
}
