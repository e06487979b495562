package project

import (
	"iter"
	"runtime"

	"lockstep/internal/datafile"
)

const (
	chunkBytes  = 64 << 10 // about how much of a data file one goroutine takes at a time
	recordBytes = 200      // about what a record costs beyond its text
	flightBytes = 16 << 20 // no chunk starts while so much is in work, which holds long rows to a few at a time
)

// A read is a record, or the reason why there is none.
type read struct {
	datafile.Record
	err error
}

// inParallel reads on one core, works on chunks of the records on all, and yields the results in order.
// It holds only a few chunks at a time, and no goroutine outlives it.
func inParallel[T any](records iter.Seq2[datafile.Record, error], work func([]read) T) iter.Seq[T] {
	type task struct {
		size   int
		result chan T
	}
	return func(yield func(T) bool) {
		var running []task
		defer func() {
			for _, t := range running {
				<-t.result
			}
		}()
		held, most := 0, 4*runtime.GOMAXPROCS(0)
		yieldOldest := func() bool {
			oldest := running[0]
			running, held = running[1:], held-oldest.size
			return yield(<-oldest.result)
		}
		for chunk, size := range chunks(records) {
			t := task{size, make(chan T, 1)}
			running, held = append(running, t), held+size
			go func() { t.result <- work(chunk) }()
			for len(running) >= most || held >= flightBytes {
				if !yieldOldest() {
					return
				}
			}
		}
		for len(running) > 0 {
			if !yieldOldest() {
				return
			}
		}
	}
}

// chunks yields runs of records, each with its size.
func chunks(records iter.Seq2[datafile.Record, error]) iter.Seq2[[]read, int] {
	return func(yield func([]read, int) bool) {
		var chunk []read
		size := 0
		for record, err := range records {
			chunk, size = append(chunk, read{record, err}), size+len(record.JSON)+recordBytes
			if size < chunkBytes {
				continue
			}
			if !yield(chunk, size) {
				return
			}
			chunk, size = make([]read, 0, len(chunk)), 0
		}
		if len(chunk) > 0 {
			yield(chunk, size)
		}
	}
}
