//go:build hftokenizers

package tokenizer

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func mustOpenRust(t *testing.T, family string) codec {
	t.Helper()
	var file tokenizerFile
	decodeFixture(t, family, &file)
	library, err := openRust("testdata/"+family+"/tokenizer.json", file.AddedTokens, errors.New("not tried"))
	if err != nil {
		t.Fatal(err)
	}
	return library
}

func TestRustServesWhatIsRefused(t *testing.T) {
	cases := parseCases(t, readFixture(t, "sentencepiece", "cases.jsonl"))
	cases = slices.DeleteFunc(cases, func(c referenceCase) bool {
		return c.Text != nil && strings.Contains(*c.Text, "\x00")
	})
	checkCases(t, mustLoad(t, "testdata/sentencepiece"), cases)
}

func TestBytesThroughRust(t *testing.T) {
	const text = "a aé"
	dir := t.TempDir()
	writeFile(t, dir, "tokenizer.json", `{"version": "1.0", "added_tokens": [],
		"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"},
		"decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
			{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
		"model": {"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {"a": 0, "▁": 1, "<0xC3>": 2, "<0xA9>": 3}}}`)
	if got := joinBytes(mustLoad(t, dir), text); got != text {
		t.Errorf("SentencePiece gave %+q", got)
	}
	byteLevel := mustLoad(t, "testdata/llama")
	byteLevel.codec = mustOpenRust(t, "llama")
	if got := joinBytes(byteLevel, text); got != text {
		t.Errorf("byte-level BPE gave %+q", got)
	}
}

func TestRustAddsConfiguredTokensAndNeverTruncates(t *testing.T) {
	dir := editedFixture(t, "sentencepiece", `"truncation":null`,
		`"truncation":{"direction":"Right","max_length":1,"strategy":"LongestFirst","stride":0}`)
	writeFile(t, dir, "tokenizer_config.json", `{"eos_token": "<stop>"}`)
	if got, want := mustLoad(t, dir).Encode("<stop><unk>"), []int32{200, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRustKeepsTheTextAroundNUL(t *testing.T) {
	library := mustOpenRust(t, "llama")
	if got := library.decode(library.encode("a\x00b")); got != "a\ufffdb" {
		t.Errorf("encoding gave %+q", got)
	}
	if got := library.decode(mustLoad(t, "testdata/llama").Encode("a \x00b")); got != "a b" {
		t.Errorf("decoding gave %+q", got)
	}
}

func TestUnreadableFileNamesBothFailures(t *testing.T) {
	_, err := Load(editedFixture(t, "qwen", `"type":"NFC"`, `"type":"Mystery"`))
	wantError(t, err, `normalizer "Mystery"`, "Rust library")
}

func TestAgreesWithRust(t *testing.T) {
	texts := rapid.Custom(func(t *rapid.T) string {
		pieces := rapid.OneOf(
			rapid.StringMatching(`[a-z ]{1,9}|[ \t\r\n]{1,4}|[0-9]{1,5}|'(s|T|ll)|[\x{1}-\x{1000}]{1,4}`),
			rapid.SampledFrom(strings.Fields("<|im_end|> <think> <left> <right> <both> cat 你好 😀")),
		)
		return strings.Join(rapid.SliceOfN(pieces, 1, 12).Draw(t, "pieces"), "")
	})
	for _, family := range families {
		ours, theirs := mustLoad(t, "testdata/"+family), mustOpenRust(t, family)
		for seed := range 500 {
			text := texts.Example(seed)
			if got, want := ours.Encode(text), theirs.encode(text); !slices.Equal(got, want) {
				t.Errorf("%s: Encode(%+q)\n got %v\nwant %v", family, text, got, want)
			}
		}
	}
}
