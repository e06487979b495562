package project

import (
	"hash/maphash"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
)

// holdOut sets aside a share of the rows, at least one and never all, chosen by the seed. Both parts keep the
// file's order.
func holdOut(rows *Rows, share float64, seed uint64) (train, eval *Rows) {
	count := min(max(1, int(math.Round(share*float64(rows.Len())))), rows.Len()-1)
	held := draw(count, rows.Len(), seed)
	train = rows.subset(rows.Len()-count, func(i int) int {
		// held[k]-k training rows come before the held-out row k.
		return i + sort.Search(count, func(k int) bool { return held[k]-k > i })
	})
	return train, rows.subset(count, func(i int) int { return held[i] })
}

// draw returns so many different numbers below total, in order.
func draw(count, total int, seed uint64) []int {
	const stream = 0x73706c6974 // apart from the generators that shuffle and sample with the same seed
	chosen := make([]bool, total)
	for i := range count {
		chosen[i] = true
	}
	rand.New(rand.NewPCG(seed, stream)).Shuffle(total, func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	numbers := make([]int, 0, count)
	for number, isChosen := range chosen {
		if isChosen {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// alsoIn counts the held-out rows whose messages or text a training row repeats, and finds the first one's line.
func alsoIn(train, eval *Rows) (count, firstLine int, err error) {
	if eval.Len() == 0 {
		return 0, 0, nil
	}
	held := make([]uint64, 0, eval.Len())
	if err := eval.fingerprints(func(_ int, sum uint64) { held = append(held, sum) }); err != nil {
		return 0, 0, err
	}
	slices.Sort(held)
	trained := make([]bool, len(held))
	err = train.fingerprints(func(_ int, sum uint64) {
		if i, found := slices.BinarySearch(held, sum); found {
			trained[i] = true
		}
	})
	if err != nil {
		return 0, 0, err
	}
	err = eval.fingerprints(func(line int, sum uint64) {
		if i, _ := slices.BinarySearch(held, sum); trained[i] {
			if count++; count == 1 {
				firstLine = line
			}
		}
	})
	return count, firstLine, err
}

func (r *Rows) fingerprints(visit func(line int, sum uint64)) error {
	if r.Len() == 0 {
		return nil
	}
	if r.generated() {
		for i := range r.count {
			visit(r.number(i)+1, r.file.madeFingerprint(r.number(i)))
		}
		return nil
	}
	scanner := r.file.index.Scanner()
	for i := range r.count {
		line, sum, err := scanner.Tag(r.number(i))
		if err != nil {
			return err
		}
		visit(line, sum)
	}
	return nil
}

func fingerprint(row *Row, seed maphash.Seed) uint64 {
	type turn struct {
		before        uint64
		role, content string
	}
	if row.Task != nil {
		return maphash.Bytes(seed, row.Task)
	}
	sum := maphash.String(seed, row.Text)
	for _, m := range row.Messages {
		sum = maphash.Comparable(seed, turn{sum, m.Role, m.Content})
	}
	return sum
}
