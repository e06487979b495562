package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"lockstep/internal/jsonfile"
)

// maxPresized bounds the room that is made for a list before it is read.
const maxPresized = 1 << 19

// errUnsupported marks a file that may be sound, but is of a kind that this package does not implement.
var errUnsupported = errors.New("is not supported")

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s %w", fmt.Sprintf(format, args...), errUnsupported)
}

// tokenizerFile is tokenizer.json, less what pads or cuts off tokens.
type tokenizerFile struct {
	AddedTokens  []addedToken `json:"added_tokens"`
	Normalizer   *stage       `json:"normalizer"`
	PreTokenizer *stage       `json:"pre_tokenizer"`
	Decoder      *stage       `json:"decoder"`
	Model        modelSection `json:"model"`

	PostProcessor postProcessor `json:"post_processor"`
}

// postProcessor is a template of the tokens around a text, or a sequence of processors.
type postProcessor struct {
	Processors []postProcessor `json:"processors"`
	Single     []struct {
		SpecialToken *struct {
			Name string `json:"id"`
		} `json:"SpecialToken"` // nil stands for the text
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

// opening returns the tokens that go before the text.
func (p postProcessor) opening() []int32 {
	var tokens []int32
	for _, part := range p.Single {
		if part.SpecialToken == nil {
			break
		}
		tokens = append(tokens, p.SpecialTokens[part.SpecialToken.Name].IDs...)
	}
	for _, next := range p.Processors {
		tokens = append(next.opening(), tokens...)
	}
	return tokens
}

// stage is a normalizer, pre-tokenizer or decoder. Its type says which other fields apply.
type stage struct {
	Type string `json:"type"`

	Normalizers   []*stage `json:"normalizers"`
	PreTokenizers []*stage `json:"pretokenizers"`
	Decoders      []*stage `json:"decoders"`

	Pattern          struct{ Regex, String string } `json:"pattern"`
	Behavior         string                         `json:"behavior"`
	Invert           bool                           `json:"invert"`
	IndividualDigits bool                           `json:"individual_digits"`
	AddPrefixSpace   bool                           `json:"add_prefix_space"`
	UseRegex         *bool                          `json:"use_regex"` // absent means true
}

// steps lists the stage with its sequences opened up. A null stage has none.
func (s *stage) steps() []*stage {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stage{s}
	}
	var steps []*stage
	for _, children := range [][]*stage{s.Normalizers, s.PreTokenizers, s.Decoders} {
		for _, child := range children {
			steps = append(steps, child.steps()...)
		}
	}
	return steps
}

type modelSection struct {
	Type         string          `json:"type"`
	Vocab        json.RawMessage `json:"vocab"`
	Merges       json.RawMessage `json:"merges"`
	IgnoreMerges bool            `json:"ignore_merges"`
	Unknown      string          `json:"unk_token"`
	FuseUnknown  bool            `json:"fuse_unk"`
	Dropout      float64         `json:"dropout"`
	ByteFallback bool            `json:"byte_fallback"`
	Prefix       string          `json:"continuing_subword_prefix"`
	Suffix       string          `json:"end_of_word_suffix"`

	pairs func() ([][2]string, error) // mergePairs, computed once
}

func (m *modelSection) checkSupported() error {
	untypedBPE := m.Type == "" && m.Merges != nil // as early files have it
	switch {
	case m.Type != "BPE" && !untypedBPE:
		return unsupported("model type %q", m.Type)
	case m.ByteFallback:
		return unsupported("BPE with byte_fallback (SentencePiece)")
	case m.Dropout != 0:
		return unsupported("BPE with dropout")
	case m.Prefix != "":
		return unsupported("BPE with continuing_subword_prefix")
	case m.Suffix != "":
		return unsupported("BPE with end_of_word_suffix")
	}
	return nil
}

// vocabulary reads the ids of the model's tokens, for every type of model.
func (m *modelSection) vocabulary() (map[string]int32, error) {
	if m.Vocab == nil {
		return nil, errors.New("model.vocab is missing")
	}
	ids := make(map[string]int32, min(bytes.Count(m.Vocab, []byte(":")), maxPresized))
	if m.Vocab[0] != '[' {
		if err := jsonfile.UnmarshalLarge(m.Vocab, &ids); err != nil {
			return nil, fmt.Errorf("model.vocab: %w", err)
		}
		return ids, nil
	}
	var scored [][2]any // Unigram lists [token, score]
	if err := json.Unmarshal(m.Vocab, &scored); err != nil {
		return nil, fmt.Errorf("model.vocab: %w", err)
	}
	for id, entry := range scored {
		ids[fmt.Sprint(entry[0])] = int32(id)
	}
	return ids, nil
}

// mergePairs reads the merges, best first, written either as ["a", "b"] or as "a b".
func (m *modelSection) mergePairs() ([][2]string, error) {
	pairs := make([][2]string, 0, min(bytes.Count(m.Merges, []byte("[")), maxPresized))
	first := bytes.TrimSpace(bytes.TrimPrefix(m.Merges, []byte("[")))
	if bytes.HasPrefix(first, []byte("[")) {
		err := jsonfile.UnmarshalLarge(m.Merges, &pairs)
		return pairs, err
	}
	var lines []string
	if err := jsonfile.UnmarshalLarge(m.Merges, &lines); err != nil {
		return nil, err
	}
	for _, line := range lines {
		if strings.HasPrefix(line, "#version") {
			continue
		}
		left, right, ok := strings.Cut(line, " ")
		if !ok {
			return nil, fmt.Errorf("%q is not two tokens", line)
		}
		pairs = append(pairs, [2]string{left, right})
	}
	return pairs, nil
}
