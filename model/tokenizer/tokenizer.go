package tokenizer

import "errors"

// Tokenizer turns text into token ids and back.
type Tokenizer struct{}

// Load reads a model folder.
func Load(dir string) (*Tokenizer, error) { return nil, errors.New("tokenizer: not implemented yet") }

// Encode returns the tokens of text.
func (t *Tokenizer) Encode(text string) []int32 { return nil }

// Decode returns the text of tokens.
func (t *Tokenizer) Decode(tokens []int32) string { return "" }
