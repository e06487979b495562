package worker

import (
	"strings"
	"sync/atomic"
	"testing"
)

type counter struct{ bytes, notices atomic.Int64 }

func (c *counter) Write(text []byte) (int, error) {
	c.bytes.Add(int64(len(text)))
	c.notices.Add(int64(strings.Count(string(text), "left out")))
	return len(text), nil
}

func TestAFloodOfPrintingIsCutAndCostsNoScore(t *testing.T) {
	printed := &counter{}
	pool := start(t, Options{Dir: writeProject(t, evaluate), Output: printed, Size: 1})
	wantScore(t, pool, "evaluate", "len([print('x' * 2**20) for _ in range(20)])", 20)
	pool.Close()
	if got := printed.bytes.Load(); got < maxPrintedAtOnce || got > maxPrintedAtOnce+2*printedPerCall || printed.notices.Load() != 1 {
		t.Errorf("%d bytes and %d notices were passed on", got, printed.notices.Load())
	}
}

func TestPrintingGoesOnWithTheNextCall(t *testing.T) {
	var printed strings.Builder
	r := &ration{w: &printed, file: File, left: 2}
	_, _ = r.Write([]byte("abc"))
	_, _ = r.Write([]byte("d"))
	r.refill()
	_, _ = r.Write([]byte("e"))
	if got := printed.String(); !strings.HasPrefix(got, "ab\n[rewards.py ") || !strings.HasSuffix(got, "]\ne") {
		t.Errorf("got %q", got)
	}
}

func TestAnEndlessReplyCostsOneScore(t *testing.T) {
	pool := start(t, Options{Dir: writeProject(t, evaluate), Size: 1})
	_, err := callWith(t.Context(), pool, "evaluate", "[os.write(4, b'x' * 2**16) for _ in iter(int, 1)]")
	wantError(t, err, "limit of 16 MiB")
	wantScore(t, pool, "evaluate", "1", 1)
}
