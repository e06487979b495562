package chat

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheCacheOfToolsIsLimitedInBytes(t *testing.T) {
	var cache toolsetCache
	for i := range 7 {
		tools := fmt.Appendf(nil, `[{"name": "f%d"}]%s`, i, strings.Repeat(" ", maxCachedToolBytes/4))
		if _, err := cache.get(tools); err != nil {
			t.Fatal(err)
		}
		if want := i%4 + 1; len(cache.parsed) != want {
			t.Errorf("after %d sets, %d are kept, want %d", i+1, len(cache.parsed), want)
		}
	}
}
