//go:build !hftokenizers

package tokenizer

import "testing"

func TestOtherKindsAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ old, replacement, want string }{
		{`"type":"BPE"`, `"type":"WordPiece"`, `model type "WordPiece"`},
		{`"byte_fallback":false`, `"byte_fallback":true`, "byte_fallback"},
		{`"dropout":null`, `"dropout":0.1`, "dropout"},
		{`"continuing_subword_prefix":null`, `"continuing_subword_prefix":"##"`, "continuing_subword_prefix"},
		{`"end_of_word_suffix":null`, `"end_of_word_suffix":"</w>"`, "end_of_word_suffix"},
		{`"type":"NFC"`, `"type":"NFKC"`, `normalizer "NFKC"`},
		{`"type":"Split"`, `"type":"Metaspace"`, `pre-tokenizer "Metaspace"`},
		{`"type":"Split"`, `"type":"ByteLevel"`, "after ByteLevel"},
		{`"pretokenizers"`, `"ignored"`, "without a ByteLevel pre-tokenizer"},
		{`"Isolated"`, `"MergedWithNext"`, `"MergedWithNext"`},
		{`"Regex":"`, `"Regex":"[a-z&&b]|`, "&& in a Split pattern"},
		{`"Regex":"`, `"Regex":"(`, "Split pattern"},
		{`"decoder":{"type":"ByteLevel"`, `"decoder":{"type":"Fuse"`, `decoder "Fuse"`},
		{`"decoder"`, `"ignored"`, "ByteLevel decoder"},
	} {
		_, err := Load(editedFixture(t, "qwen", c.old, c.replacement))
		wantError(t, err, "tokenizer.json", c.want, "hftokenizers")
	}
}
