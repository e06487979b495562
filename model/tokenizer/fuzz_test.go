package tokenizer

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzEncode gives any bytes to each family's tokenizer, and checks what is true of every text.
func FuzzEncode(f *testing.F) {
	for _, text := range []string{
		"It'S 12345 they'll  \r\n\n x", "<|im_start|>é<think> <|im_end|<|im_end|>", "e\u0301\u0316 \u1100\u1161\u11a8 \U00011930",
		"字😀½\U000105C0\u00a0\u0085", "a\xff\xf0\x9f\x98", "a" + strings.Repeat("\u0301\u0316", 20),
	} {
		f.Add(text)
	}
	check := newTextCheck(f)
	f.Fuzz(func(t *testing.T, text string) { check.all(t, text) })
}

// FuzzLoad reads any tokenizer.json. What is accepted must work.
func FuzzLoad(f *testing.F) {
	const model = `"decoder":{"type":"ByteLevel"},"model":{"type":"BPE","vocab":{"a":0,"b":1,"ab":2,"Ġ":3,"?":4},`
	f.Add(`{"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":true},` + model + `"merges":["#version","a b"]}}`)
	f.Add(`{"added_tokens":[{"content":"<s>","special":true,"lstrip":true},{"content":"b","normalized":true,"single_word":true}],` +
		`"normalizer":{"type":"Sequence","normalizers":[{"type":"NFC"}]},"pre_tokenizer":{"type":"Sequence","pretokenizers":[` +
		`{"type":"Digits"},{"type":"Split","pattern":{"String":"b"},"behavior":"Removed"},{"type":"ByteLevel","use_regex":false}]},` +
		model + `"merges":[["a","b"]],"unk_token":"?","fuse_unk":true,"ignore_merges":true}}`)
	f.Add(`{"post_processor":{"processors":[{"single":[{"SpecialToken":{"id":"a"}},{}],"special_tokens":{"a":{"ids":[0]}}}]},` +
		`"pre_tokenizer":{"type":"ByteLevel"},` + model + `"merges":[]}}`)
	f.Add(`{"model":{"type":"Unigram","vocab":[["a",-1.5]]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var file tokenizerFile
		if json.Unmarshal([]byte(text), &file) != nil {
			return
		}
		tokenizer, err := newTokenizer("absent.json", &file, config{})
		if err != nil {
			return
		}
		for _, token := range append(tokenizer.Opening(), tokenizer.Encode("ab a  b<s>12 é\n")...) {
			if _, known := tokenizer.spelling[token]; !known || token < 0 {
				t.Errorf("the id %d is no token's", token)
			}
		}
	})
}

// FuzzSplitPattern compiles the pattern of a Split step. The text is short, since matching may backtrack.
func FuzzSplitPattern(f *testing.F) {
	for _, pattern := range []string{gpt2Words + "|x", llamaWords + "|x", `\p{N}{1,3}`, `[一-龥]+|^a$`, `(?<=a)|\b`, `(a)\1?`} {
		f.Add(pattern, "aa 1字\n's")
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		if text = repairUTF8(text[:min(len(text), 10)]); text == "" || len(pattern) > 200 {
			return
		}
		step := &stage{Behavior: "Isolated"}
		step.Pattern.Regex = pattern
		split, err := newSplitStep(step)
		if err != nil {
			return
		}
		got := pieces(split, text)
		if strings.Join(got, "") != text || slices.ContainsFunc(got, func(p string) bool { return p == "" || !utf8.ValidString(p) }) {
			t.Errorf("%q cuts %q into %q", pattern, text, got)
		}
	})
}
