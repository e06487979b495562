package templates

import (
	"fmt"
	"math/rand/v2"
)

const (
	quickstartTrainRows = 1000
	quickstartEvalRows  = 200
)

// quickstartData generates the quickstart's task: name the larger of two numbers. Each pair is used
// once, in one order, so no held-out question is a training question turned round.
func quickstartData() (train, eval []byte) {
	var pairs [][2]int
	for smaller := 10; smaller < 100; smaller++ {
		for larger := smaller + 1; larger < 100; larger++ {
			pairs = append(pairs, [2]int{smaller, larger})
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	random.Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
	for i, pair := range pairs[:quickstartTrainRows+quickstartEvalRows] {
		first, second := pair[i%2], pair[1-i%2]
		if i < quickstartTrainRows {
			train = appendQuestion(train, first, second, `["exact_match"]`)
		} else {
			// final_number ignores the format, so it shows whether the choice itself improved.
			eval = appendQuestion(eval, first, second, `["exact_match", "final_number"]`)
		}
	}
	return train, eval
}

func appendQuestion(rows []byte, first, second int, rewards string) []byte {
	prompt := fmt.Sprintf("Which is larger, %d or %d? Reply with the number only.", first, second)
	return fmt.Appendf(rows, `{"messages": [{"role": "user", "content": %q}], "rewards": %s, "metadata": {"answer": "%d"}}`+"\n",
		prompt, rewards, max(first, second))
}
