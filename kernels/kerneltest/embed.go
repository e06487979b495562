package kerneltest

import (
	"fmt"

	"lockstep/kernels"
)

func embedChecks(size Size) []Check {
	var checks []Check
	for _, table := range sized(size, []shape{{1, 8}, {101, 72}, {37, 1096}}, []shape{{151936, 64}, {2003, 4096}}) {
		checks = append(checks, newCheck(fmt.Sprint("Embed/", table), func(r *rig) { checkEmbed(r, table) }))
	}
	return checks
}

func checkEmbed(r *rig, s shape) {
	table := r.random(kernels.BF16, s.rows, s.cols, 1)
	f, _ := r.newForest(roots(2, 1, 34))
	tokens := r.fillTokens(f, s.rows)
	dst := r.output(len(tokens), s.cols)
	r.Embed(dst, r.matrix(table), r.load(f, smallHeads, s.cols))
	requireSameBits("dst", r.read(dst), gathered(table, tokens))
}

// fillTokens gives f random tokens, the last of the vocabulary among them, and returns them by row.
func (r *rig) fillTokens(f *kernels.Forest, vocab int) []int32 {
	var tokens []int32
	for _, s := range f.Segments {
		for i := range s.Tokens {
			s.Tokens[i] = int32(r.rng.IntN(vocab))
			if len(tokens) == 0 {
				s.Tokens[i] = int32(vocab - 1)
			}
			tokens = append(tokens, s.Tokens[i])
		}
	}
	return tokens
}
