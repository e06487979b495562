package chat

import (
	"fmt"
	"slices"
	"strings"
)

// Published templates have up to about 20 KiB and 1,000 pieces. The engine's time to compile one grows with the
// square of its pieces.
const (
	maxTemplateBytes = 256 << 10
	maxPieces        = 5000
	maxNesting       = 50 // of blocks, and of brackets
)

// checkShape refuses a template that would be costly even to compile.
func checkShape(pieces []piece) error {
	if len(pieces) > maxPieces {
		return overLimit(fmt.Sprintf("it has more than %d tags and texts", maxPieces))
	}
	kinds := []string{"if", "for", "macro", "call"}
	blocks := 0
	for _, p := range pieces {
		if p.kind == statementPiece {
			if block, ends := strings.CutPrefix(p.words[0], "end"); slices.Contains(kinds, block) && ends {
				blocks--
			} else if slices.Contains(kinds, block) {
				blocks++
			}
		}
		deepest, depth := blocks, 0
		for _, word := range p.words {
			depth = max(0, depth+nesting(word))
			deepest = max(deepest, depth)
		}
		if deepest > maxNesting {
			return overLimit(fmt.Sprintf("line %d: blocks or brackets are nested more than %d deep", p.line, maxNesting))
		}
	}
	return nil
}

// callsInDefaults reports whether a macro's parameters call something, which would escape the limit on depth.
func callsInDefaults(macro []string) bool {
	for i := 3; i < len(macro)-1; i++ {
		if macro[i+1] == "(" && isName(macro[i]) && macro[i-1] != "|" && macro[i-1] != "." && macro[i] != "dict" {
			return true
		}
	}
	return false
}
