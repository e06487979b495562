package cuda

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
)

func TestSpinDoesTheWorkThatItReports(t *testing.T) {
	onEachDevice(t, func(t *testing.T, b *backend) {
		totals := alloc(t, b, 4*b.spinThreads())
		reported := b.spin(7, totals)
		done := 0.0
		for total := range slices.Chunk(download(t, b, totals), 4) {
			done += 2 * float64(math.Float32frombits(binary.NativeEndian.Uint32(total)))
		}
		if done != reported || done == 0 {
			t.Errorf("%v operations were done, and %v reported", done, reported)
		}
	})
}
