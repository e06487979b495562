//go:build hftokenizers

package tokenizer

import (
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/daulet/tokenizers"

	"lockstep/internal/jsonfile"
)

// rustCodec calls Hugging Face's own library. Its binding passes C strings, which cannot hold a NUL.
type rustCodec struct {
	library *tokenizers.Tokenizer
}

// openRust serves a file that the Go implementation refused.
func openRust(path string, added []addedToken, refusal error) (codec, error) {
	var file map[string]json.RawMessage
	if err := jsonfile.Read(path, &file); err != nil {
		return nil, err
	}
	delete(file, "truncation")
	delete(file, "padding")
	var err error
	if file["added_tokens"], err = json.Marshal(append([]addedToken{}, added...)); err != nil {
		return nil, err
	}
	text, err := json.Marshal(file)
	if err != nil {
		return nil, err
	}
	library, err := tokenizers.FromBytes(text)
	if err != nil {
		return nil, fmt.Errorf("%w, and the Rust library cannot read the file either: %w", refusal, err)
	}
	c := &rustCodec{library}
	runtime.AddCleanup(c, func(library *tokenizers.Tokenizer) { _ = library.Close() }, library)
	return c, nil
}

func (c *rustCodec) encode(text string) []int32 {
	defer runtime.KeepAlive(c)
	ids := c.library.EncodeWithOptions(strings.ReplaceAll(text, "\x00", "\ufffd"), false).IDs
	tokens := make([]int32, len(ids))
	for i, id := range ids {
		tokens[i] = int32(id)
	}
	return tokens
}

func (c *rustCodec) decode(tokens []int32) string {
	defer runtime.KeepAlive(c)
	ids := make([]uint32, len(tokens))
	for i, token := range tokens {
		ids[i] = uint32(token)
	}
	if text := c.library.Decode(ids, false); text != "" {
		return text
	}
	// One NUL makes the binding return nothing at all, so the tokens that hold one are left out. Each is tried
	// twice over, because a decoder may strip a lone space.
	ids = slices.DeleteFunc(ids, func(id uint32) bool { return c.library.Decode([]uint32{id, id}, false) == "" })
	return c.library.Decode(ids, false)
}
