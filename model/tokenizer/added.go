package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is found in the text as a whole, before any splitting or merging.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	SingleWord bool   `json:"single_word"` // not next to a word character
	StripLeft  bool   `json:"lstrip"`      // swallows the white space before it
	StripRight bool   `json:"rstrip"`      // swallows the white space after it
	Normalized bool   `json:"normalized"`  // looked for after normalization
}

// A trie takes a few hundred bytes for each byte that no other token shares. Speech models add the most tokens,
// over 100,000, but theirs differ only in the last digits.
const (
	maxAddedTokenBytes = 1 << 10
	maxDistinctBytes   = 2 << 20
)

func checkAddedTokens(tokens []addedToken) error {
	const fix = "correct added_tokens there, or added_tokens_decoder in tokenizer_config.json"
	texts := make([]string, len(tokens))
	for i, token := range tokens {
		if texts[i] = token.Content; len(token.Content) > maxAddedTokenBytes {
			return fmt.Errorf("the added token %.40q is over the limit of %d bytes: %s", token.Content, maxAddedTokenBytes, fix)
		}
	}
	slices.Sort(texts)
	distinct, previous := 0, ""
	for _, text := range texts {
		shared := 0
		for shared < min(len(text), len(previous)) && text[shared] == previous[shared] {
			shared++
		}
		distinct, previous = distinct+len(text)-shared, text
	}
	if distinct > maxDistinctBytes {
		return fmt.Errorf("the added tokens are over the limit of %d MiB: %s", maxDistinctBytes>>20, fix)
	}
	return nil
}

// numberAddedTokens assigns ids as Hugging Face does, which disregards those in the file: a token of the
// vocabulary keeps its id, and the others count on from the vocabulary's size.
func numberAddedTokens(tokens []addedToken, vocabulary map[string]int32) []addedToken {
	next := int32(len(vocabulary))
	for i := range tokens {
		id, known := vocabulary[tokens[i].Content]
		if !known {
			id = next
		}
		tokens[i].ID = id
		next = max(next, id+1)
	}
	return tokens
}

// tokenTrie finds added tokens in text: the leftmost first, and of those the longest.
type tokenTrie struct {
	children map[byte]*tokenTrie
	token    *addedToken
	starts   [4]uint64 // the keys of children as bits, which are far quicker to ask about each byte of a text
}

func (t *tokenTrie) insert(text string, token *addedToken) {
	for i := range len(text) {
		if t.children == nil {
			t.children = map[byte]*tokenTrie{}
		}
		if t.children[text[i]] == nil {
			t.children[text[i]] = &tokenTrie{}
			t.starts[text[i]/64] |= 1 << (text[i] % 64)
		}
		t = t.children[text[i]]
	}
	t.token = token
}

// skip returns the first position, from start on, at which a token may begin, or the length of text.
func (t *tokenTrie) skip(text string, start int) int {
	if t.starts == [4]uint64{1 << '<'} { // as in most models
		before, _, _ := strings.Cut(text[start:], "<")
		return start + len(before)
	}
	for start < len(text) && t.starts[text[start]/64]&(1<<(text[start]%64)) == 0 {
		start++
	}
	return start
}

// longestPrefix returns the longest token that text starts with, if any, and its length.
func (t *tokenTrie) longestPrefix(text string) (token *addedToken, length int) {
	for i := range len(text) {
		if t = t.children[text[i]]; t == nil {
			break
		}
		if t.token != nil {
			token = t.token
			length = i + 1
		}
	}
	return token, length
}

// encode appends the trie's tokens in text to dst, and has encodeRest append the non-empty text around them.
func (t *tokenTrie) encode(dst []int32, text string, encodeRest func([]int32, string) []int32) []int32 {
	done := 0
	for next := 0; next < len(text) && t.children != nil; next = t.skip(text, next) {
		token, length := t.longestPrefix(text[next:])
		if token == nil {
			next++
			continue
		}
		start := next
		next += length
		if token.SingleWord && touchesWord(text[:start], text[next:]) {
			continue
		}
		before := text[min(done, start):start]
		if token.StripLeft {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if before != "" {
			dst = encodeRest(dst, before)
		}
		dst = append(dst, token.ID)
		done = next
		if token.StripRight {
			done = len(text) - len(strings.TrimLeftFunc(text[next:], unicode.IsSpace))
		}
	}
	if done < len(text) {
		dst = encodeRest(dst, text[done:])
	}
	return dst
}

func touchesWord(before, after string) bool {
	previous, _ := utf8.DecodeLastRuneInString(before)
	following, _ := utf8.DecodeRuneInString(after)
	return slices.ContainsFunc(withKnownClasses([]rune{previous, following}), isWordCharacter)
}

// isWordCharacter is \w as Unicode defines it.
func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.M, unicode.Nd, unicode.Pc,
		unicode.Join_Control)
}
