package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"lockstep/internal/jsonfile"
)

// Tokenizer turns text into token ids and back.
type Tokenizer struct {
	codec    codec
	spelling map[int32]string // of each token, as the file has it
	control  map[int32]bool
	markup   tokenTrie
	named    map[string]string
	opening  []int32
}

// codec is implemented in Go by byteLevel, and optionally by the Rust library.
type codec interface {
	encode(validText string) []int32
	decode(tokens []int32) string
}

// Load reads tokenizer.json in a model folder, with the further tokens that tokenizer_config.json and
// special_tokens_map.json declare, if they exist.
func Load(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	var file tokenizerFile
	err := jsonfile.ReadLarge(path, &file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; Transformers writes one with AutoTokenizer's save_pretrained", err)
	}
	if err != nil {
		return nil, err
	}
	config, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	t, err := newTokenizer(path, &file, config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func newTokenizer(path string, file *tokenizerFile, config config) (*Tokenizer, error) {
	// The two long lists are decoded side by side.
	file.Model.pairs = sync.OnceValues(file.Model.mergePairs)
	go func() { _, _ = file.Model.pairs() }()
	vocabulary, err := file.Model.vocabulary()
	if err != nil {
		return nil, err
	}
	added := numberAddedTokens(config.addedTokens(file.AddedTokens), vocabulary)
	if err := checkAddedTokens(added); err != nil {
		return nil, err
	}
	t := &Tokenizer{
		spelling: make(map[int32]string, len(vocabulary)+len(added)),
		control:  map[int32]bool{},
		named:    config.named,
		opening:  file.PostProcessor.opening(),
	}
	for token, id := range vocabulary {
		t.spelling[id] = token
	}
	for _, token := range added {
		t.spelling[token.ID] = token.Content
		t.control[token.ID] = token.Special
		if token.isMarkup() {
			t.markup.insert(token.Content, &token)
		}
	}
	if err := t.checkIDs(); err != nil {
		return nil, err
	}
	t.codec, err = newByteLevel(file, vocabulary, added, t.spelling)
	if errors.Is(err, errUnsupported) {
		t.codec, err = openRust(path, added, err)
	}
	return t, err
}

// checkIDs refuses a file that would make the model look up a token which does not exist.
func (t *Tokenizer) checkIDs() error {
	for id, token := range t.spelling {
		if id < 0 {
			return fmt.Errorf("model.vocab gives %.80q the negative id %d", token, id)
		}
	}
	for _, id := range t.opening {
		if _, known := t.spelling[id]; !known {
			return fmt.Errorf("post_processor opens a text with the id %d, which is no token's", id)
		}
	}
	return nil
}

// Encode returns the tokens of text and adds none. Control tokens spelled out in the text are recognised.
// Bytes that are not UTF-8 are read as U+FFFD.
func (t *Tokenizer) Encode(text string) []int32 {
	return t.codec.encode(repairUTF8(text))
}

// Decode returns the text of tokens, control tokens included. Ids that have no token (models pad their
// vocabulary) give nothing, and an incomplete character gives U+FFFD.
func (t *Tokenizer) Decode(tokens []int32) string {
	return t.codec.decode(tokens)
}

// IsControl reports whether token is a special token, such as <|im_end|>, rather than text.
func (t *Tokenizer) IsControl(token int32) bool {
	return t.control[token]
}

// NamedTokens returns the text of the tokens that the model gives a role, under names like "eos_token".
func (t *Tokenizer) NamedTokens() map[string]string {
	return maps.Clone(t.named)
}

// Opening returns the tokens that Hugging Face puts before a text, such as Llama's <|begin_of_text|>.
func (t *Tokenizer) Opening() []int32 {
	return slices.Clone(t.opening)
}

// CheckSame returns an error, which names the first difference, unless every id stands for the same token in
// both tokenizers. Only then can one model score what the other sampled.
func (t *Tokenizer) CheckSame(other *Tokenizer) error {
	var different []int32
	for _, spelling := range []map[int32]string{t.spelling, other.spelling} {
		for id := range spelling {
			if t.spelling[id] != other.spelling[id] {
				different = append(different, id)
			}
		}
	}
	if len(different) == 0 {
		return nil
	}
	id := slices.Min(different)
	return fmt.Errorf("the tokenizers differ: token %d is %s in one and %s in the other",
		id, t.describe(id), other.describe(id))
}

func (t *Tokenizer) describe(token int32) string {
	if spelling, ok := t.spelling[token]; ok {
		return fmt.Sprintf("%q", spelling)
	}
	return "missing"
}
