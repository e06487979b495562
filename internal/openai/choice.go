package openai

import (
	"slices"
	"sync"

	"lockstep/engine"
	"lockstep/model/tokenizer"
)

const (
	finishStop   = "stop"
	finishLength = "length"
	finishCalls  = "tool_calls"
)

// token is a token of a prompt or a completion, with what its logprobs entry shows.
type token struct {
	id        int32
	offset    int // where it starts in the text, in bytes
	character int // and in characters
	logprob   float32
	top       []engine.Alternative
}

// delta is what a choice has gained since the last one.
type delta struct {
	index  int
	text   string
	tokens []token // those that start in text
	finish string  // empty until the last delta
}

// choice is one completion in progress. The engine's goroutine adds to it, and the request's takes from it.
type choice struct {
	index      int
	tokenizer  *tokenizer.Tokenizer
	stopTokens []int32
	maxTokens  int

	mutex  sync.Mutex
	text   text
	tokens []token // without a stop token, or those that lie wholly in a stop string
	finish string

	takenBytes, takenTokens int
	takenFinish             bool
}

// add appends a drawn token, and reports whether it has completed a stop string.
func (c *choice) add(id int32, logprob float32) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if slices.Contains(c.stopTokens, id) {
		c.end(finishStop)
		return c.text.stopped
	}
	c.tokens = append(c.tokens, token{id: id, offset: len(c.text.whole), character: c.text.characters, logprob: logprob})
	if c.text.add(c.tokenizer.Bytes(id)); c.text.stopped || len(c.tokens) == c.maxTokens {
		c.end(finishLength)
	}
	return c.text.stopped
}

// endEmpty ends a choice that was allowed no tokens.
func (c *choice) endEmpty() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.end(finishLength)
}

// end records why the choice has ended, unless the reason is a stop string.
func (c *choice) end(reason string) {
	c.finish = reason
	if c.text.end(); c.text.stopped {
		c.finish, c.tokens = finishStop, c.tokens[:c.tokensBefore(len(c.text.whole))]
	}
}

// tokensBefore counts the tokens that start before an offset.
func (c *choice) tokensBefore(offset int) int {
	count := len(c.tokens)
	for count > 0 && c.tokens[count-1].offset >= offset {
		count--
	}
	return count
}

// take returns what is new and certain, and whether there is anything.
func (c *choice) take() (delta, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	bytes, tokens := len(c.text.whole), len(c.tokens)
	if c.finish == "" {
		bytes = c.text.certain()
		tokens = c.tokensBefore(bytes)
	}
	if c.takenFinish || (bytes == c.takenBytes && c.finish == "") {
		return delta{}, false
	}
	d := delta{c.index, string(c.text.whole[c.takenBytes:bytes]), c.tokens[c.takenTokens:tokens], c.finish}
	c.takenBytes, c.takenTokens, c.takenFinish = bytes, tokens, c.finish != ""
	return d, true
}
