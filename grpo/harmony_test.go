package grpo_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/fixture"
	"lockstep/model/chat"
)

const (
	analysis     = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
	harmonyCall  = `<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}<|call|>`
	harmonyFinal = "<|channel|>final<|message|>42<|return|>"
)

// responder is a scripted learner whose turn depends on how its prompt ends.
type responder struct {
	scripted
	format *chat.Format
	turns  map[string]string // by the text of the message before
}

func newResponder(t *testing.T, turns map[string]string) *responder {
	t.Helper()
	format, err := chat.Load("../model/chat/testdata/harmony")
	check(t, err)
	return &responder{format: format, turns: turns}
}

func (r *responder) Policy(context.Context) (grpo.Policy, error) { return r, nil }

func (r *responder) Sample(_ context.Context, request engine.Request) ([]engine.Completion, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, request)
	var c engine.Completion
	for before, turn := range r.turns {
		if strings.HasSuffix(r.format.Tokenizer().Decode(request.Prompt), before+"<|end|><|start|>assistant") {
			c.Tokens = r.format.Tokenizer().Encode(turn)
		}
	}
	end := slices.IndexFunc(c.Tokens, func(token int32) bool { return slices.Contains(request.Stop, token) })
	c.Tokens, c.Logprobs = c.Tokens[:end+1], slices.Repeat([]float32{-1}, end+1)
	return slices.Repeat([]engine.Completion{c}, request.Samples), nil
}

// bracketed returns a datum's text from the user's first message on, with what is trained in brackets.
func (r *responder) bracketed(d engine.Datum) string {
	var text strings.Builder
	for i, token := range d.Tokens {
		if d.Mask[i] && !d.Mask[i-1] {
			text.WriteString("[")
		}
		text.WriteString(r.format.Tokenizer().Bytes(token))
		if d.Mask[i] && (i+1 == len(d.Tokens) || !d.Mask[i+1]) {
			text.WriteString("]")
		}
	}
	_, shown, _ := strings.Cut(text.String(), "<|start|>user<|message|>")
	return shown
}

func (r *responder) wantTrained(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, datum := range r.passes[len(r.passes)-1] {
		got = append(got, r.bracketed(datum))
	}
	if want = slices.Concat(want, want); !slices.Equal(got, want) { // for a group of two
		t.Errorf("trained on\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestHarmonyToolTraining(t *testing.T) {
	const broken = "<|channel|>commentary to=functions.add<|message|>[]<|call|>"
	const complaint = "Error: the call's arguments must be a JSON object"
	model := newResponder(t, map[string]string{
		"6*7?": broken, complaint: analysis + harmonyCall + "never sampled", "<|return|>": analysis + harmonyFinal,
	})
	tools := &calculator{run: func(context.Context) string { return "<|return|>" }}
	episode := train(t, model, model.format, tools.problems(), severalTurns(5))[0].Groups[0].Episodes[0]

	result := func(text string) string {
		return "<|start|>functions.add to=assistant<|channel|>commentary<|message|>" + text + "<|end|><|start|>assistant"
	}
	model.wantTrained(t, "What is 6*7?<|end|><|start|>assistant["+broken+"]"+result(complaint)+
		"["+analysis+harmonyCall+"]"+result("<|return|>")+"["+analysis+harmonyFinal+"]")
	if tokens := episode.Sequences[0].Tokens; slices.Index(tokens, model.format.StopTokens()[0]) != len(tokens)-1 {
		t.Error("the tool's result became a control token")
	}
	if episode.ToolCalls != 2 || len(episode.ToolErrors) != 1 || len(model.updates) != 1 {
		t.Errorf("%d calls, the errors %v and %d updates", episode.ToolCalls, episode.ToolErrors, len(model.updates))
	}
	if answer := tools.graded[len(tools.graded)-1].Content; answer != "42" {
		t.Errorf("the grader saw %q", answer)
	}
}

func TestAHarmonyAnswerEndsItsSequence(t *testing.T) {
	model := newResponder(t, map[string]string{"Hi": analysis + harmonyFinal, "Sure?": analysis + harmonyFinal})
	agent := agentFunc(func(ctx context.Context, a *grpo.Attempt) (grpo.Episode, error) {
		c := a.Converse(user("Hi"), nil)
		if _, err := c.Reply(ctx); err != nil {
			return grpo.Episode{}, err
		}
		c.Add(user("Sure?")...)
		_, err := c.Reply(ctx)
		episode := c.End()
		episode.Total = float64(a.Sample)
		return episode, err
	})
	train(t, model, model.format, agent.problems(1), severalTurns(1))

	const opening, turn = "Hi<|end|><|start|>assistant", "[" + analysis + harmonyFinal + "]"
	model.wantTrained(t, opening+turn,
		opening+"<|channel|>final<|message|>42<|end|><|start|>user<|message|>Sure?<|end|><|start|>assistant"+turn)
	seeds := map[uint64]bool{}
	for _, request := range model.requests {
		seeds[request.Seed] = true
	}
	if len(seeds) != 4 {
		t.Errorf("four sequences had %d seeds, so equal positions repeat their draws", len(seeds))
	}
}

func TestHarmonyBranchesAreTrainedOnPolicy(t *testing.T) {
	dir := fixture.Load(t, "qwen3").Model
	tokenizer, err := os.ReadFile("../model/chat/testdata/harmony/tokenizer.json")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), tokenizer, 0o666))
	ends := "300" // so many that a random model ends its turns
	for token := 301; token < 1000; token++ {
		ends += fmt.Sprint(",", token)
	}
	check(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(`{"eos_token_id": [`+ends+`]}`), 0o666))
	m, config := openTiny(t, dir, 1), shortTurns(2)
	config.MaxTokens = 20
	steps := train(t, m, m.format, chatter(3, func(context.Context, *grpo.Attempt) {}).problems(2), config)
	if sequences := len(steps[0].Groups[0].Episodes[0].Sequences); sequences != 3 || steps[0].LogprobGap != 0 {
		t.Errorf("%d sequences for three answers, and the gap %v", sequences, steps[0].LogprobGap)
	}
	if steps[1].Reused == 0 {
		t.Error("the second step reused nothing of the sampler's forward pass")
	}
}
