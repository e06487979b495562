package tokenizer

import (
	"slices"
	"testing"
)

func TestSplitMarkup(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/qwen")
	for text, want := range map[string][]string{
		"":                       {""},
		"a <b> </think <|im_end": {"a <b> </think <|im_end"},
		"é<|im_end|></think>":    {"é<", "|im_end|><", "/think>"},
	} {
		if got := tokenizer.SplitMarkup(text); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAddedWordsAreNotMarkup(t *testing.T) {
	for token, want := range map[addedToken]bool{
		{Content: "    "}:               false,
		{Content: "lockstep"}:           false,
		{Content: "[INST]"}:             true,
		{Content: "END", Special: true}: true,
	} {
		if token.isMarkup() != want {
			t.Errorf("%+v: want %v", token, want)
		}
	}
}
