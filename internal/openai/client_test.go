package openai

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// These types read replies by the API's names, apart from the types that write them.

type gotReply struct {
	Object  string
	Choices []gotChoice
	Usage   struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Total      int `json:"total_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

type gotChoice struct {
	Index          int
	Text           string
	Message, Delta gotMessage
	Finish         string `json:"finish_reason"`
	Logprobs       struct {
		Content []gotLogprob
		Tokens  []string
		Values  []*float64           `json:"token_logprobs"`
		Top     []map[string]float64 `json:"top_logprobs"`
		Offsets []int                `json:"text_offset"`
	}
}

type gotMessage struct {
	Role, Content string
	Reasoning     string                  `json:"reasoning_content"`
	Calls         []gotCall               `json:"tool_calls"`
	Rejected      []struct{ Text string } `json:"rejected_tool_calls"`
}

type gotCall struct {
	Function struct{ Name, Arguments string }
}

type gotLogprob struct {
	Token   string
	Bytes   []byte
	Logprob float64
	Top     []gotLogprob `json:"top_logprobs"`
}

type gotError struct {
	Error struct{ Message, Type, Param, Code string }
}

func (c *gotChoice) add(chunk gotChoice) {
	c.Index, c.Text, c.Finish = chunk.Index, c.Text+chunk.Text, c.Finish+chunk.Finish
	m, d := &c.Message, chunk.Delta
	m.Role, m.Content, m.Reasoning = m.Role+d.Role, m.Content+d.Content, m.Reasoning+d.Reasoning
	m.Calls, m.Rejected = append(m.Calls, d.Calls...), append(m.Rejected, d.Rejected...)
	l, more := &c.Logprobs, chunk.Logprobs
	l.Content, l.Tokens = append(l.Content, more.Content...), append(l.Tokens, more.Tokens...)
	l.Values, l.Top = append(l.Values, more.Values...), append(l.Top, more.Top...)
	l.Offsets = append(l.Offsets, more.Offsets...)
}

func events(t testing.TB, w *httptest.ResponseRecorder) (data []string) {
	t.Helper()
	if w.Code != http.StatusOK || !strings.HasPrefix(w.Header().Get("Content-Type"), "text/event-stream") {
		t.Fatalf("not a stream: %d %s", w.Code, w.Body)
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(w.Body.String(), "\n\n"), "\n\n") {
		data = append(data, strings.TrimPrefix(event, "data: "))
	}
	return data
}

// addUp returns the reply that a stream amounts to.
func addUp(t testing.TB, w *httptest.ResponseRecorder) (sum gotReply) {
	t.Helper()
	data := events(t, w)
	same(t, "the last event", data[len(data)-1], "[DONE]")
	for _, event := range data[:len(data)-1] {
		chunk := decode[gotReply](t, event)
		sum.Usage = chunk.Usage
		for _, c := range chunk.Choices {
			for len(sum.Choices) <= c.Index {
				sum.Choices = append(sum.Choices, gotChoice{})
			}
			same(t, "the finish before a chunk", sum.Choices[c.Index].Finish, "")
			sum.Choices[c.Index].add(c)
		}
	}
	return sum
}

func askWhole(t testing.TB, h *Handler, path string, params object) gotReply {
	t.Helper()
	w := send(h, newRequest(t, path, params))
	if w.Code != http.StatusOK {
		t.Fatalf("%d %s", w.Code, w.Body)
	}
	return decode[gotReply](t, w.Body.String())
}

// ask returns the whole reply, and checks that the stream adds up to the same.
func ask(t testing.TB, h *Handler, path string, params object) gotReply {
	t.Helper()
	whole := askWhole(t, h, path, params)
	streaming := with(params, object{"stream": true, "stream_options": object{"include_usage": true}})
	streamed := addUp(t, send(h, newRequest(t, path, streaming)))
	same(t, "the stream's choices", streamed.Choices, whole.Choices)
	streamed.Usage.Details = whole.Usage.Details // the first request has filled the cache
	same(t, "the stream's usage", streamed.Usage, whole.Usage)
	return whole
}
