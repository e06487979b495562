package tokenizer

import "sync"

const (
	maxCachedWords     = 1 << 16
	maxCachedWordBytes = 64
)

// wordCache remembers the tokens of short words. When full it starts afresh, and so follows the text.
type wordCache struct {
	mutex sync.RWMutex
	words map[string][]int32
}

// get returns tokens that the caller must not change.
func (c *wordCache) get(word string) ([]int32, bool) {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	tokens, ok := c.words[word]
	return tokens, ok
}

func (c *wordCache) put(word string, tokens []int32) {
	if len(word) > maxCachedWordBytes {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.words == nil || len(c.words) >= maxCachedWords {
		c.words = map[string][]int32{}
	}
	c.words[word] = tokens
}
