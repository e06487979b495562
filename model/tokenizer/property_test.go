package tokenizer

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"
)

// textCheck holds the properties that are true of every text. FuzzEncode uses them too.
type textCheck struct {
	tokenizers map[string]*Tokenizer // by family
	engines    map[string]splitter   // by pattern
}

func newTextCheck(t testing.TB) textCheck {
	c := textCheck{map[string]*Tokenizer{}, map[string]splitter{}}
	for _, family := range families {
		c.tokenizers[family] = mustLoad(t, "testdata/"+family)
	}
	for _, pattern := range []string{gpt2Words, qwenWords, llamaWords, singleDigits} {
		engine, err := newRegexpSplitter(pattern, keepAll)
		if err != nil {
			t.Fatal(err)
		}
		c.engines[pattern] = engine
	}
	return c
}

func (c textCheck) all(t *testing.T, raw string) {
	text := repairUTF8(raw)
	if !utf8.ValidString(text) || (utf8.ValidString(raw) && text != raw) {
		t.Fatalf("%+q was repaired to %+q", raw, text)
	}
	for family, tokenizer := range c.tokenizers {
		checkTokens(t, family, tokenizer, raw)
	}
	c.checkRoundTrip(t, text)
	c.checkScanners(t, text)
	checkNormalization(t, text)
	checkMarkupStaysText(t, c.tokenizers["qwen"], text)
}

func checkTokens(t *testing.T, family string, tokenizer *Tokenizer, text string) {
	tokens := tokenizer.Encode(text)
	if again := tokenizer.Encode(text); !slices.Equal(again, tokens) {
		t.Errorf("%s: %+q gives %v, and from the cache %v", family, text, tokens, again)
	}
	if slices.ContainsFunc(tokens, func(token int32) bool { return tokenizer.spelling[token] == "" }) {
		t.Errorf("%s: %+q gives an id that is no token's: %v", family, text, tokens)
	}
	if cut := tokenizer.Decode(tokens[:len(tokens)/2]); !utf8.ValidString(cut) {
		t.Errorf("%s: half of %+q decodes to %+q", family, text, cut)
	}
}

func (c textCheck) checkRoundTrip(t *testing.T, text string) {
	llama, qwen := c.tokenizers["llama"], c.tokenizers["qwen"]
	if got := llama.Decode(llama.Encode(text)); got != text {
		t.Errorf("%+q came back as %+q", text, got)
	}
	if got := qwen.Decode(qwen.Encode(text)); !slices.Equal(decompose(got), decompose(text)) {
		t.Errorf("%+q came back as %+q, which is more than normalization", text, got)
	}
}

func (c textCheck) checkScanners(t *testing.T, text string) {
	for pattern, engine := range c.engines {
		if got, want := pieces(scannerFor(pattern).split, text), pieces(engine, text); !slices.Equal(got, want) {
			t.Errorf("%s\n got %+q\nwant %+q", pattern, got, want)
		}
	}
}

// checkNormalization compares our slow way with package norm, where that adds no grapheme joiner.
func checkNormalization(t *testing.T, text string) {
	want := norm.NFC.String(text)
	if got := compose(decompose(text)); got != want && !strings.Contains(want, norm.GraphemeJoiner) {
		t.Errorf("%+q is composed to %+q, want %+q", text, got, want)
	}
}

func checkMarkupStaysText(t *testing.T, tokenizer *Tokenizer, text string) {
	parts := tokenizer.SplitMarkup(text)
	if strings.Join(parts, "") != text {
		t.Errorf("%+q is cut into %+q", text, parts)
	}
	for _, part := range parts {
		if slices.ContainsFunc(tokenizer.Encode(part), tokenizer.IsControl) {
			t.Errorf("the part %+q of %+q holds a control token", part, text)
		}
	}
}

// awkwardText mixes any characters with those at which the stages decide something.
func awkwardText() *rapid.Generator[string] {
	const units = "<|im_end|>,<|im_,end|>,<think>,<,',s,LL, , ,\n,\r\n,\u00a0,1,234,the,e,\u0301,\u0316,\u1100,\u1161,\U00011930,\xff,\xe4\xbd"
	unit := rapid.OneOf(rapid.SampledFrom(strings.Split(units, ",")), rapid.StringN(1, 3, -1))
	return rapid.Map(rapid.SliceOfN(unit, 0, 30), func(units []string) string { return strings.Join(units, "") })
}

func TestPropertiesOfAnyText(t *testing.T) {
	check, texts := newTextCheck(t), awkwardText()
	for seed := range 1000 {
		check.all(t, texts.Example(seed))
	}
}

// A turn is appended to sampled tokens, which is sound only if no token reaches across a control token.
func TestAControlTokenSeparates(t *testing.T) {
	tokenizer, texts := mustLoad(t, "testdata/qwen"), awkwardText()
	for seed := range 500 {
		before, after := texts.Example(2*seed), texts.Example(2*seed+1)
		want := slices.Concat(tokenizer.Encode(before), tokenizer.Encode("<|im_start|>"), tokenizer.Encode(after))
		if got := tokenizer.Encode(before + "<|im_start|>" + after); !slices.Equal(got, want) {
			t.Fatalf("%+q and %+q\n got %v\nwant %v", before, after, got, want)
		}
	}
}

// mergeNaively is BPE as it is defined: it looks for the best pair afresh after each merge.
func mergeNaively(b *bpe, word string) []int32 {
	var tokens []int32
	for i := range len(word) {
		tokens = append(tokens, b.byteTokens[word[i]])
	}
	for {
		at, best := none, merge{}
		for i := 0; i+1 < len(tokens); i++ {
			if m, ok := b.merges[[2]int32{tokens[i], tokens[i+1]}]; ok && (at == none || m.rank < best.rank) {
				at, best = i, m
			}
		}
		if at == none {
			return tokens
		}
		tokens = slices.Replace(tokens, at, at+2, best.result)
	}
}

func TestMergesAreThoseOfTheDefinition(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/qwen")
	model := tokenizer.codec.(*byteLevel).model
	ids := rapid.SliceOfN(rapid.Int32Range(256, int32(len(tokenizer.spelling)-1)), 1, 8) // merged tokens, so that pairs compete
	for seed := range 2000 {
		word := tokenizer.Decode(ids.Example(seed))
		if got, want := model.encode(word), mergeNaively(model, word); !slices.Equal(got, want) {
			t.Fatalf("%+q\n got %v\nwant %v", word, got, want)
		}
	}
}
