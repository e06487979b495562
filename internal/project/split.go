package project

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
)

// holdOut sets aside a share of the rows, at least one and never all, chosen by the seed. Both parts keep the
// file's order.
func holdOut(rows []Row, share float64, seed uint64) (train, eval []Row) {
	const stream = 0x73706c6974 // apart from the generators that shuffle and sample with the same seed
	count := min(max(1, int(math.Round(share*float64(len(rows))))), len(rows)-1)
	train, eval = make([]Row, 0, len(rows)-count), make([]Row, 0, count)
	for i, rank := range rand.New(rand.NewPCG(seed, stream)).Perm(len(rows)) {
		if rank < count {
			eval = append(eval, rows[i])
		} else {
			train = append(train, rows[i])
		}
	}
	return train, eval
}

// alsoIn returns the held-out rows whose messages or text a training row repeats.
func alsoIn(train, eval []Row) []Row {
	if len(eval) == 0 {
		return nil
	}
	trained := make(map[string]bool, len(train))
	for _, row := range train {
		trained[fingerprint(row)] = true
	}
	var repeated []Row
	for _, row := range eval {
		if trained[fingerprint(row)] {
			repeated = append(repeated, row)
		}
	}
	return repeated
}

func fingerprint(row Row) string {
	text := []byte(row.Text)
	for _, m := range row.Messages {
		text = fmt.Appendf(text, "%s %d %s", m.Role, len(m.Content), m.Content)
	}
	sum := sha256.Sum256(text)
	return string(sum[:])
}
