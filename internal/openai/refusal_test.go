package openai

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func saying(m object) object { return object{"messages": []object{m}} }

func TestRefusalsNameTheParameter(t *testing.T) {
	h, model := scripted(t, "thinking", "a")
	image := []object{{"type": "image_url", "image_url": object{"url": "data:,"}}}
	strict := object{"type": "function", "function": object{"name": "f", "strict": true}}
	for _, c := range []struct {
		path        string
		params      object
		param, says string
	}{
		{chatPath, object{"model": nil}, "model", "required"},
		{chatPath, object{"model": 1}, "model", "a string"},
		{chatPath, object{"n": 0}, "n", "1 to 128"},
		{chatPath, object{"n": 1.5}, "n", "an integer"},
		{chatPath, object{"temperature": -1}, "temperature", "0 to 2"},
		{chatPath, object{"top_p": 1e300}, "top_p", "0 to 1"},
		{chatPath, object{"seed": "1"}, "seed", "integer"},
		{chatPath, object{"max_tokens": 0}, "max_tokens", "from 1"},
		{chatPath, object{"stop": make([]string, maxStops+1)}, "stop", "up to 16"},
		{chatPath, object{"stop": strings.Repeat("a", maxStopBytes+1)}, "stop", "256 bytes"},
		{chatPath, object{"presence_penalty": 0.1}, "presence_penalty", "not supported"},
		{chatPath, object{"logit_bias": object{"1": 5}}, "logit_bias", "not supported"},
		{chatPath, object{"response_format": object{"type": "json_object"}}, "response_format", "not supported"},
		{chatPath, object{"modalities": []string{"audio"}}, "modalities", "not supported"},
		{chatPath, object{"guided_regex": "a"}, "guided_regex", "leave it out"},
		{chatPath, object{"top_logprobs": 1}, "top_logprobs", "needs logprobs"},
		{chatPath, object{"logprobs": true, "top_logprobs": 21}, "top_logprobs", "0 to 20"},
		{chatPath, object{"logprobs": true, "top_logprobs": 20, "n": 128, "max_tokens": 781}, "logprobs", "2097152"},
		{chatPath, object{"reasoning_effort": "some"}, "reasoning_effort", "minimal"},
		{chatPath, object{"chat_template_kwargs": object{"x": true}}, "chat_template_kwargs", "enable_thinking"},
		{chatPath, object{"messages": []int{}}, "messages", "at least one"},
		{chatPath, object{"messages": []int{1}}, "messages[0]", "an object"},
		{chatPath, saying(object{"role": "robot", "content": ""}), "messages[0]", `"robot"`},
		{chatPath, saying(object{"role": "user"}), "messages[0]", "needs content"},
		{chatPath, saying(object{"role": "user", "content": image}), "messages[0]", `"image_url"`},
		{chatPath, saying(object{"role": "assistant", "tool_calls": "f"}), "messages[0]", "tool_calls cannot be"},
		{chatPath, saying(object{"role": "assistant", "tool_calls": []object{{}}}), "messages[0]", "a name"},
		{chatPath, saying(object{"role": "user", "content": strings.Repeat("🙂", 1000)}), "messages", "maximum context length of 2048"},
		{chatPath, object{"functions": []object{{"name": "f"}}}, "functions", "use tools"},
		{chatPath, object{"tools": slices.Repeat([]object{tool("f")}, maxTools+1)}, "tools", "128 tools"},
		{chatPath, object{"tools": []object{{"type": "custom"}}}, "tools[0].type", "not supported"},
		{chatPath, object{"tools": []object{tool(`a"b`)}}, "tools[0].function.name", "letters"},
		{chatPath, object{"tools": []object{strict}}, "tools[0].function.strict", "not supported"},
		{chatPath, object{"tool_choice": "required"}, "tool_choice", "no tools"},
		{chatPath, offering(object{"tool_choice": tool("f")}), "tool_choice", "not among"},
		{chatPath, offering(object{"tool_choice": object{"type": "allowed_tools"}}), "tool_choice", `"required"`},
		{chatPath, offering(object{"tool_choice": "required", "reasoning_effort": "low"}), "tool_choice", "after thinking"},
		{textPath, object{"prompt": nil}, "prompt", "must be"},
		{textPath, object{"prompt": []int{}}, "prompt", "must be"},
		{textPath, object{"prompt": []any{1, nil}}, "prompt", "must be"},
		{textPath, object{"prompt": []any{"a", 1}}, "prompt", "must be"},
		{textPath, object{"prompt": ""}, "prompt", "empty"},
		{textPath, object{"prompt": []int{1024}}, "prompt", "vocabulary of 1024"},
		{textPath, object{"prompt": []int{-1}}, "prompt", "vocabulary of 1024"},
		{textPath, object{"prompt": make([]int, 2048)}, "prompt", "maximum context length"},
		{textPath, object{"prompt": []string{"a", "b"}, "n": 65}, "prompt", "128 choices"},
		{textPath, object{"best_of": 2}, "best_of", "not supported"},
		{textPath, object{"suffix": "a"}, "suffix", "not supported"},
	} {
		w := send(h, newRequest(t, c.path, with(c.params, object{"stream": true})))
		got := decode[gotError](t, w.Body.String()).Error
		if w.Code != http.StatusBadRequest || got.Type != "invalid_request_error" || got.Param != c.param ||
			!strings.Contains(got.Message, c.says) {
			t.Errorf("want %s and %q, got %d %+v", c.param, c.says, w.Code, got)
		}
	}
	if model.last.Load() != nil {
		t.Error("a refused request was sampled")
	}
}

func TestStatuses(t *testing.T) {
	h, _ := scripted(t, "", "a")
	for _, c := range []struct {
		method, path, body string
		want               int
	}{
		{"POST", textPath, "\ufeff" + `{"model": "m", "prompt": "a"}`, 200},
		{"POST", textPath, `{"model": "other", "prompt": "a"}`, 404},
		{"POST", textPath, "", 400},
		{"POST", textPath, "null", 400},
		{"POST", textPath, "[]", 400},
		{"POST", textPath, strings.Repeat("[", 100_000), 400},
		{"POST", textPath, strings.Repeat(" ", maxBodyBytes+1), 413},
		{"GET", chatPath, "", 405},
		{"DELETE", "/v1/models/m", "", 405},
		{"GET", "/v1/models/other", "", 404},
		{"POST", "/v1/embeddings", "{}", 404},
	} {
		w := send(h, httptest.NewRequest(c.method, c.path, strings.NewReader(c.body)))
		if message := decode[gotError](t, w.Body.String()).Error.Message; w.Code != c.want || (message == "") != (c.want == 200) {
			t.Errorf("%s %s %.40q: got %d %s, want %d", c.method, c.path, c.body, w.Code, w.Body, c.want)
		}
	}
}

func TestModelIDsHoldAnyCharacter(t *testing.T) {
	const saved = "tinker://run:train:0/sampler_weights/a"
	h := newHandler(t, Options{}, map[string]Sampler{"/models/base": &script{}, saved: &script{}, "unlisted": &script{}})
	type card struct{ ID, Object string }
	get := func(path string) string { return send(h, httptest.NewRequest("GET", path, nil)).Body.String() }
	same(t, "list", decode[struct{ Data []card }](t, get("/v1/models")).Data, []card{{"/models/base", "model"}, {saved, "model"}})
	for path, id := range map[string]string{saved: saved, "%2Fmodels%2Fbase": "/models/base", "unlisted": "unlisted"} {
		same(t, path, decode[card](t, get("/v1/models/"+path)).ID, id)
	}
}
