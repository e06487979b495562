package server

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"lockstep/internal/tinker/wire"
)

func TestCallsRunInOrderAndOnce(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	plain, shuffled := u.newLearner(), u.newLearner()
	first, second := textDatum(1, 2, 3), textDatum(9, 8, 7, 6)
	plain.run(plain.backward(first))
	plain.run(plain.backward(second))
	want := plain.gradNorm()

	chunk1, chunk2, step := shuffled.backward(first), shuffled.backward(second), shuffled.step()
	stepped := u.start("optim_step", step)
	same(t, u.start("forward_backward", chunk2), u.start("forward_backward", chunk2))
	same(t, u.start("forward_backward", chunk1), u.start("forward_backward", chunk1))
	var result wire.OptimStepResult
	u.await(stepped, &result)
	same(t, result.Metrics[wire.MetricGradNorm], want)

	// Late retries count for nothing either, even when their results have gone.
	same(t, u.start("optim_step", step), stepped)
	u.sweep(time.Now().Add(fetchedLifetime + time.Second))
	u.isRefused("retrieve_future", poll(u.start("optim_step", step)), http.StatusGone, "expired")
	same(t, shuffled.probe(), plain.probe())
}

func TestCallsWithoutNumbersRunAsTheyArrive(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	numbered, l := u.newLearner(), u.newLearner()
	numbered.train()
	backward, step := l.backward(textDatum(5, 6, 7, 8)), l.step()
	backward.SeqID, step.SeqID = 0, 0
	u.start("forward_backward", backward)
	u.start("optim_step", step)
	same(t, l.probe(), numbered.probe())
}

func TestAFaultyCallUsesUpItsNumber(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	forward := func(input string) string {
		return `"forward_backward_input":{"loss_fn":"cross_entropy","data":[` + input + `]}`
	}
	for _, c := range []struct{ route, fields, reason string }{
		{"forward_backward", forward(`{"model_input":{"chunks":[{"type":"image"}]}}`), "text tokens only"},
		{"forward_backward", forward(`7`), "cannot be read"},
		{"forward_backward", forward(`{"model_input":{"chunks":[{"tokens":[1]}]},"loss_fn_inputs":{"target_tokens":null}}`), "need target_tokens"},
		{"forward_backward", `"forward_backward_input":{"loss_fn":"gspo"}`, `no loss "gspo"`},
		{"optim_step", `"optimizer_params":{"type":"dimuon"}`, "dimuon"},
		{"optim_step", `"adam_params":{"beta1":"high"}`, "cannot be read"},
		{"optim_step", `"adam_params":{"beta1":2}`, "betas"},
		{"save_weights", `"path":"../../escape"`, "escape"},
		{"save_weights_for_sampler", `"path":null`, "needs a name"},
		{"load_weights", `"path":"tinker://nobody:train:0/weights/x"`, "nobody"},
	} {
		turn := l.next()
		f := l.start(c.route, fmt.Sprintf(`{%s,"model_id":%q,"seq_id":%d}`, c.fields, turn.ModelID, turn.SeqID))
		mentions(t, l.outcome(f, nil), c.reason)
	}
	same(t, l.gradNorm(), 0.0)
}

func TestCallsBehindAGapFailInTheEnd(t *testing.T) {
	l := newRig(t, Limits{Poll: time.Millisecond, SessionTimeout: time.Hour}).newUser("a").newLearner()
	l.next()
	f := l.start("optim_step", l.step())
	l.isRefused("retrieve_future", poll(f), http.StatusRequestTimeout, "call 1 of this model has not reached")
	l.sweep(time.Now().Add(gapTimeout + time.Second))
	mentions(t, l.outcome(f, nil), "did not reach the server")
	l.train()

	far := l.step()
	far.SeqID = 1 << 40
	l.isRefused("optim_step", far, http.StatusBadRequest, "is due")
}

func TestAFullQueueKeepsTheNumberAndTakesTheMissingCall(t *testing.T) {
	l := newRig(t, Limits{QueueBytes: 3 * futureBytes}).newUser("a").newLearner()
	steps := []wire.OptimStepRequest{l.step(), l.step(), l.step(), l.step()}
	futures := []wire.Future{l.start("optim_step", steps[1]), l.start("optim_step", steps[2])}
	l.isRefused("optim_step", steps[3], http.StatusTooManyRequests, "queue is full")
	for _, f := range slices.Insert(futures, 0, l.start("optim_step", steps[0])) {
		l.await(f, nil)
	}
	l.await(l.start("optim_step", steps[3]), nil)
	same(t, l.Stats().OptimSteps, 4)
	same(t, l.Stats().QueuedBytes, 0)
}

func TestAPanicFailsOneCall(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	told := make(chan any, 1)
	l.options.Panicked = func(cause any) { told <- cause }
	f, err := l.submit("a", l.next(), call{work: func(context.Context, *model) (any, error) { panic("oops") }})
	noError(t, err)
	mentions(t, l.outcome(f.(wire.Future), nil), "oops")
	same(t, <-told, "oops")
	l.train()
}

// The SDK sends the first chunk only once the others were accepted, unless it is told otherwise.
func TestABatchLargerThanTheQueueGetsThrough(t *testing.T) {
	l := newRig(t, Limits{QueueBytes: 2 * futureBytes}).newUser("a").newLearner()
	config := struct {
		Parallel bool `json:"parallel_fwdbwd_chunks"`
	}{true}
	l.ask("client/config", `{}`, &config)
	var chunks []wire.ForwardRequest
	for range 4 {
		chunks = append(chunks, l.backward(textDatum(1, 2)))
	}
	if config.Parallel {
		chunks = append(chunks[1:], chunks[0])
	}
	for _, chunk := range chunks {
		if f := l.start("forward_backward", chunk); !config.Parallel {
			l.await(f, nil)
		}
	}
	same(t, l.Stats().TrainedTokens, 4)
}
