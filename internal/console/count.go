package console

import "fmt"

// Count writes a number with its noun, whose plural must be the regular one.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
