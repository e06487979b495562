//go:build !hftokenizers

package tokenizer

import "fmt"

func openRust(_ string, _ []addedToken, refusal error) (codec, error) {
	return nil, fmt.Errorf("%w; other kinds than byte-level BPE need a build with -tags hftokenizers"+
		" (see docs/tokenizers.md)", refusal)
}
