package reward

import (
	"fmt"
	"math/big"
	"testing"
)

// FuzzNumbers reads any text as a reply.
func FuzzNumbers(f *testing.F) {
	for _, reply := range []string{
		"1,234,567.50 dollars", "a loss of -$5", "so...5", "It is -2 1/2 cups", "1.5e3", "72 cm^2", "9**9", "1/0",
		"#### 1. Add\n#### 72", `\boxed{x = -\dfrac{3}{4}}`, `\boxed{\textbf{1{,}000}\text{ apples}}`, `\boxed{90^\circ`,
		`2\frac12`, `\sqrt{2}`, "1e999/1e-999",
	} {
		f.Add(reply, int64(-72))
	}
	f.Fuzz(func(t *testing.T, reply string, answer int64) {
		const maxBits = 4 * 5 * maxDigits // a digit has under 4 bits; a fraction joins two numbers and their exponents
		for _, extract := range []func(string) *big.Rat{soleNumber, finalNumber, boxedNumber} {
			if x := extract(reply); x != nil && max(x.Num().BitLen(), x.Denom().BitLen()) > maxBits {
				t.Errorf("%.60q gives a number that is too long to compare cheaply", reply)
			}
		}
		// No earlier text hides an answer that is given last, in the form that the reward asks for.
		wantNumbers(t, boxedNumber, map[string]string{fmt.Sprintf(`%s\boxed{%d}`, reply, answer): fmt.Sprint(answer)})
		wantNumbers(t, finalNumber, map[string]string{fmt.Sprintf("%s\n#### %d", reply, answer): fmt.Sprint(answer)})
	})
}
