package templates

import (
	"fmt"
	"math/rand/v2"
)

const (
	quickstartTrainRows = 1000
	quickstartEvalRows  = 200
)

// quickstartPreamble opens every conversation. Its two examples teach the format, so that all there
// is left to learn is the answer. The engine computes it once per batch.
const quickstartPreamble = `{"role": "system", "content": "Answer with just the number."}, ` +
	`{"role": "user", "content": "Mia is 23, Tom is 17 and Kim is 66. How old is Tom?"}, ` +
	`{"role": "assistant", "content": "17"}, ` +
	`{"role": "user", "content": "Amy is 28, Mia is 96 and Ben is 31. How old is Amy?"}, ` +
	`{"role": "assistant", "content": "28"}`

// quickstartData generates the quickstart's task: of three people, give the age of the one who is
// asked about. No question appears twice.
func quickstartData() files {
	var train, eval []byte
	random := rand.New(rand.NewPCG(1, 2))
	asked := map[string]bool{}
	for len(asked) < quickstartTrainRows+quickstartEvalRows {
		question, answer := ageQuestion(random)
		if asked[question] {
			continue
		}
		asked[question] = true
		if len(asked) <= quickstartTrainRows {
			train = appendQuestion(train, question, answer, `["exact_match"]`)
		} else {
			// contains ignores the format, so it shows whether the answers themselves improved.
			eval = appendQuestion(eval, question, answer, `["exact_match", "contains"]`)
		}
	}
	return files{"train.jsonl": train, "eval.jsonl": eval}
}

func ageQuestion(random *rand.Rand) (question string, answer int) {
	names := []string{"Amy", "Ann", "Ben", "Bob", "Eva", "Joe", "Kim", "Max", "Mia", "Sam", "Sue", "Tom"}
	random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	ages := random.Perm(90)[:3]
	for i := range ages {
		ages[i] += 10
	}
	who := random.IntN(len(ages))
	question = fmt.Sprintf("%s is %d, %s is %d and %s is %d. How old is %s?",
		names[0], ages[0], names[1], ages[1], names[2], ages[2], names[who])
	return question, ages[who]
}

func appendQuestion(rows []byte, question string, answer int, rewards string) []byte {
	return fmt.Appendf(rows, `{"messages": [%s, {"role": "user", "content": %q}], "rewards": %s, "metadata": {"answer": "%d"}}`+"\n",
		quickstartPreamble, question, rewards, answer)
}
