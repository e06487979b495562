package tokenizer

import "strings"

// byteLevel is the whole pipeline of a byte-level BPE tokenizer.
type byteLevel struct {
	rawTokens        tokenTrie // added tokens to find before normalizing
	normalizedTokens tokenTrie // and after
	normalize        func(string) string
	split            splitter
	model            *bpe
	words            *cache
	spans            *cache           // of the text between added tokens, such as a system message
	ordinary         *cache           // of whole texts in which no added token is looked for
	spelling         map[int32]string // of each token, in the model's letters
}

// newByteLevel keeps spelling, and normalizes the added tokens in it that ask for that.
func newByteLevel(file *tokenizerFile, vocabulary map[string]int32, added []addedToken, spelling map[int32]string) (
	*byteLevel, error,
) {
	if err := file.Model.checkSupported(); err != nil {
		return nil, err
	}
	b := &byteLevel{spelling: spelling, words: newCache(1<<17, 64), spans: newCache(1<<8, 32<<10), ordinary: newCache(1<<8, 32<<10)}
	var err error
	if b.normalize, err = newNormalizer(file.Normalizer); err != nil {
		return nil, err
	}
	if b.split, err = newPreTokenizer(file.PreTokenizer); err != nil {
		return nil, err
	}
	if err = checkDecoder(file.Decoder); err != nil {
		return nil, err
	}
	letters := newAlphabet()
	if b.model, err = newBPE(&file.Model, vocabulary, letters); err != nil {
		return nil, err
	}
	for _, token := range added {
		content := token.Content
		if token.Normalized {
			content = b.normalize(content)
			b.normalizedTokens.insert(content, &token)
		} else {
			b.rawTokens.insert(content, &token)
		}
		b.spelling[token.ID] = content
	}
	return b, nil
}

func checkDecoder(section *stage) error {
	steps := section.steps()
	for _, step := range steps {
		if step.Type != "ByteLevel" {
			return unsupported("decoder %q", step.Type)
		}
	}
	if len(steps) != 1 {
		return unsupported("BPE without a single ByteLevel decoder")
	}
	return nil
}

func (b *byteLevel) encode(text string) []int32 {
	return b.rawTokens.encode(make([]int32, 0, len(text)/3), text, func(dst []int32, span string) []int32 {
		return b.spans.encode(dst, span, b.encodeUnnormalized)
	})
}

func (b *byteLevel) encodeOrdinary(text string) []int32 {
	return b.ordinary.encode(nil, text, func(dst []int32, text string) []int32 {
		return b.encodeWords(dst, b.normalize(text))
	})
}

func (b *byteLevel) encodeUnnormalized(dst []int32, text string) []int32 {
	return b.normalizedTokens.encode(dst, b.normalize(text), b.encodeWords)
}

func (b *byteLevel) encodeWords(dst []int32, text string) []int32 {
	merge := func(dst []int32, word string) []int32 { return append(dst, b.model.encode(word)...) }
	b.split(text, func(word string) { dst = b.words.encode(dst, word, merge) })
	return dst
}

func (b *byteLevel) decode(tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		text.WriteString(b.model.letters.bytes(b.spelling[token]))
	}
	return repairUTF8(text.String())
}

// alphabet is how the vocabulary spells bytes: the visible ones of Latin-1 as themselves, and the other 68
// as U+0100 onwards.
type alphabet struct {
	letterOf [256]rune
	byteOf   [256 + 68]byte
}

func newAlphabet() *alphabet {
	a := &alphabet{}
	spare := rune(256)
	for value := range rune(256) {
		letter := value
		if value <= ' ' || (value >= 0x7f && value <= 0xa0) || value == 0xad {
			letter = spare
			spare++
		}
		a.letterOf[value] = letter
		a.byteOf[letter] = byte(value)
	}
	return a
}

func (a *alphabet) spell(word string) string {
	var token strings.Builder
	for i := range len(word) {
		token.WriteRune(a.letterOf[word[i]])
	}
	return token.String()
}

// bytes undoes spell. A token with a letter from outside the alphabet stands for itself.
func (a *alphabet) bytes(token string) string {
	word := make([]byte, 0, len(token))
	for _, letter := range token {
		if int(letter) >= len(a.byteOf) || a.letterOf[a.byteOf[letter]] != letter {
			return token
		}
		word = append(word, a.byteOf[letter])
	}
	return string(word)
}
