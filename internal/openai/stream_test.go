package openai

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"lockstep/engine"
	"lockstep/internal/host"
)

// reader is a ResponseWriter whose every write first calls accept.
type reader struct {
	*httptest.ResponseRecorder
	accept func() error
}

func (r reader) Write(data []byte) (int, error) {
	if err := r.accept(); err != nil {
		return 0, err
	}
	return r.ResponseRecorder.Write(data)
}

func waitForTheEnd(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestTextIsSentAsSoonAsItIsCertain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, model := scripted(t, "thinking", "a🙂\nb\n\n")
		model.after = func(context.Context, int) error { synctest.Wait(); return nil }
		data := events(t, send(h, newRequest(t, textPath, object{"stream": true, "stop": "\n\n"})))
		var texts []string
		for _, event := range data[:len(data)-1] {
			texts = append(texts, decode[gotReply](t, event).Choices[0].Text)
		}
		same(t, "chunks", texts, []string{"a", "🙂", "\nb", ""})
	})
}

func TestLogprobsOfHeldTextAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, model := scripted(t, "thinking", "<think>\nhm\n</think>\n\nSo é\n"+addCall+"\n<tool_call>")
		model.after = func(context.Context, int) error { synctest.Wait(); return nil }
		reply := ask(t, h, chatPath, offering(object{"logprobs": true, "n": 2}))
		same(t, "entries", len(reply.Choices[1].Logprobs.Content), len(model.tokens)-1)
	})
}

func TestASlowReaderDoesNotHoldUpSampling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		says := strings.Repeat("word ", 200)
		h, model := scripted(t, "", says)
		writing, sampled := make(chan struct{}, 1), make(chan struct{})
		model.after = func(_ context.Context, drawn int) error {
			if drawn == 1 {
				<-writing
			} else if drawn == len(model.tokens) {
				close(sampled)
			}
			return nil
		}
		w := reader{httptest.NewRecorder(), func() error {
			select {
			case writing <- struct{}{}:
			default:
			}
			<-sampled
			return nil
		}}
		h.ServeHTTP(w, newRequest(t, chatPath, object{"stream": true}))
		same(t, "content", addUp(t, w.ResponseRecorder).Choices[0].Message.Content, says)
	})
}

// If sampling went on, synctest would report the deadlock.
func TestAReaderThatIsGoneEndsSampling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, model := scripted(t, "", "a b")
		model.after = waitForTheEnd
		w := reader{httptest.NewRecorder(), func() error { return io.ErrClosedPipe }}
		h.ServeHTTP(w, newRequest(t, chatPath, object{"stream": true}))
		same(t, "stats", h.Stats(), Stats{})
	})
}

func TestOverloadIsRefusedUntilThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, model := scripted(t, "", "a")
		h.options.Choices, model.after = 3, waitForTheEnd
		ctx, leave := context.WithCancel(t.Context())
		go send(h, newRequest(t, chatPath, object{"n": 2}).WithContext(ctx))
		synctest.Wait()
		w := send(h, newRequest(t, chatPath, object{"n": 2}))
		same(t, "status", w.Code, http.StatusTooManyRequests)
		same(t, "Retry-After", w.Header().Get("Retry-After"), "1")
		same(t, "stats", h.Stats(), Stats{Choices: 2})

		leave()
		synctest.Wait()
		model.after = nil
		reply := askWhole(t, h, chatPath, object{"n": 4})
		same(t, "stats", h.Stats(), Stats{PromptTokens: int64(reply.Usage.Prompt), CompletionTokens: 8})
	})
}

func TestFailuresOfTheModel(t *testing.T) {
	for cause, status := range map[error]int{host.ErrBusy: 429, host.ErrClosed: 404, engine.ErrClosed: 503, io.EOF: 500} {
		h, model := scripted(t, "", "🙂") // whose first token is nothing to send yet
		model.after = func(context.Context, int) error { return fmt.Errorf("wrapped: %w", cause) }
		same(t, cause.Error(), send(h, newRequest(t, chatPath, object{"stream": true})).Code, status)
	}
}

func TestAFailureInAStreamIsItsLastEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, model := scripted(t, "", "a b")
		model.after = func(context.Context, int) error { synctest.Wait(); return errors.New("the device is lost") }
		data := events(t, send(h, newRequest(t, chatPath, object{"stream": true})))
		got := decode[gotError](t, data[len(data)-1]).Error
		same(t, "error", got.Type+": "+got.Message, "server_error: sampling: the device is lost")
	})
}

func TestAClientThatLeavesIsNoErrorOfTheServers(t *testing.T) {
	h, model := scripted(t, "", "a")
	ctx, leave := context.WithCancel(t.Context())
	model.after = func(ctx context.Context, drawn int) error { leave(); return waitForTheEnd(ctx, drawn) }
	same(t, "status", send(h, newRequest(t, chatPath, nil).WithContext(ctx)).Code, statusClientLeft)
}

func TestAPanicWhileSamplingReachesTheRequestsGoroutine(t *testing.T) {
	h, model := scripted(t, "", "a")
	model.after = func(context.Context, int) error { panic("the cause") }
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "the cause") || !strings.Contains(got, "(*script).Sample") {
			t.Errorf("recovered %s", got)
		}
	}()
	send(h, newRequest(t, textPath, object{"prompt": []string{"a", "b"}}))
}

func TestFewRequestsArePreparedAtOnce(t *testing.T) {
	for _, path := range []string{chatPath, textPath} {
		synctest.Test(t, func(t *testing.T) {
			h, model := scripted(t, "", "a")
			model.after = waitForTheEnd
			for range maxPreparing - 1 {
				h.preparing <- struct{}{}
			}
			go send(h, newRequest(t, path, nil)) // which needs no turn while it is sampled
			synctest.Wait()
			h.preparing <- struct{}{}
			go send(h, newRequest(t, path, nil))
			synctest.Wait()
			same(t, "choices without a free turn", h.Stats().Choices, 1)
			<-h.preparing
			synctest.Wait()
			same(t, "choices with one", h.Stats().Choices, 2)
			h.Close()
			synctest.Wait()
		})
	}
}

func TestEchoedLogprobsWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := scripted(t, "", "a")
		params := object{"prompt": []int{7}, "n": 2, "echo": true, "logprobs": 3, "max_tokens": 0} // 8 values
		check(t, h.echoed.Acquire(t.Context(), maxLogprobs-7))
		go send(h, newRequest(t, textPath, params))
		synctest.Wait()
		askWhole(t, h, textPath, object{"logprobs": 0})
		same(t, "choices that wait", h.Stats().Choices, 2)
		h.echoed.Release(1)
		synctest.Wait()
		same(t, "choices that still wait", h.Stats().Choices, 0)
		same(t, "room given back", h.echoed.TryAcquire(8), true)
	})
}
