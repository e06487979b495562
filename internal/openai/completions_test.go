package openai

import (
	"path/filepath"
	"slices"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/model/tokenizer"
)

func TestEveryKindOfPrompt(t *testing.T) {
	h, _ := scripted(t, "", "<think>!")
	encode := h.options.Format.Tokenizer().Encode
	for _, c := range []struct {
		prompt any
		want   []string
	}{
		{"é", []string{"é"}},
		{"null", []string{"null"}},
		{[]string{"a", "b"}, []string{"a", "b"}},
		{encode("one é"), []string{"one é"}},
		{[][]int32{encode("a"), encode("b c")}, []string{"a", "b c"}},
	} {
		reply := ask(t, h, textPath, object{"prompt": c.prompt, "n": 2, "echo": true})
		same(t, "choices", len(reply.Choices), 2*len(c.want))
		tokens := 0
		for i, prompt := range c.want {
			same(t, "first text", reply.Choices[2*i].Text, prompt+"<think>!")
			same(t, "second text", reply.Choices[2*i+1].Text, prompt+"<think>!")
			tokens += len(encode(prompt))
		}
		same(t, "prompt_tokens", reply.Usage.Prompt, tokens)
		same(t, "total_tokens", reply.Usage.Total, tokens+3*len(reply.Choices))
	}
}

func TestCompletionLogprobsCountCharacters(t *testing.T) {
	h, _ := scripted(t, "", "a🙂\n")
	logprobs := ask(t, h, textPath, object{"prompt": "éé", "logprobs": 0}).Choices[0].Logprobs
	same(t, "tokens", logprobs.Tokens, []string{"a", `bytes:\xf0\x9f`, `bytes:\x99`, `bytes:\x82`, "\n"})
	same(t, "offsets", logprobs.Offsets, []int{2, 3, 3, 3, 4})
	same(t, "the last alternatives", logprobs.Top[4], map[string]float64{"\n": -5})
}

func TestSettingsReachTheEngine(t *testing.T) {
	h, model := scripted(t, "", "a")
	type sampling struct {
		maxTokens, topK   int
		temperature, topP float32
	}
	for _, c := range []struct {
		params object
		want   sampling
	}{
		{object{"max_tokens": nil, "top_k": -1}, sampling{16, 0, 1, 1}},
		{object{"max_tokens": 1 << 30, "top_k": 5, "temperature": 0.5, "top_p": 0.25}, sampling{2047, 5, 0.5, 0.25}},
		{object{"top_p": 0, "temperature": 1e-8}, sampling{16, 1, 0, 0}},
		{object{"frequency_penalty": 0.0, "logit_bias": object{}, "best_of": 1, "suffix": "", "user": "u"}, sampling{16, 0, 1, 1}},
	} {
		askWhole(t, h, textPath, with(c.params, object{"prompt": []int{7}}))
		r := model.last.Load()
		same(t, "request", sampling{r.MaxTokens, r.TopK, r.Temperature, r.TopP}, c.want)
	}
}

func TestATextGetsTheModelsOpeningOnce(t *testing.T) {
	dir := fixture.LoadWithTokenizer(t, "llama").Model
	fixture.EditJSON(t, filepath.Join(dir, "tokenizer.json"), object{"post_processor": decode[object](t, `{
		"type": "TemplateProcessing", "special_tokens": {"<|endoftext|>": {"ids": [480]}},
		"single": [{"SpecialToken": {"id": "<|endoftext|>"}}, {"Sequence": {"id": "A"}}]}`)})
	llama, err := tokenizer.Load(dir)
	check(t, err)
	opening := []int32{480}
	for text, added := range map[string]int{"Hi": 1, llama.Decode(opening) + "Hi": 0} {
		s := source{text: text}
		s.translate(llama)
		same(t, text, s, source{text, slices.Concat(opening, llama.Encode("Hi")), added})
	}
}
