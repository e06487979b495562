package reward

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strings"
)

// arguments is a row's metadata, with numbers as they were written.
type arguments map[string]any

func parseArguments(metadata json.RawMessage) (arguments, error) {
	var a arguments
	if metadata == nil {
		return a, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(metadata))
	decoder.UseNumber()
	err := decoder.Decode(&a)
	return a, err
}

// answers returns the row's right answers, each a non-blank string or a json.Number.
func (a arguments) answers() ([]any, error) {
	value := a["answer"]
	if value == nil {
		value = a["expected_answer"]
	}
	answers, isList := value.([]any)
	if !isList {
		answers = []any{value}
	}
	if value == nil || len(answers) == 0 {
		return nil, errors.New(`the row needs an answer, like "metadata": {"answer": "72"}`)
	}
	for _, answer := range answers {
		text, _ := answer.(string)
		if _, isNumber := answer.(json.Number); !isNumber && strings.TrimSpace(text) == "" {
			return nil, errors.New("metadata.answer must be a string that is not blank, a number, or a list of those")
		}
	}
	return answers, nil
}

// textAnswers returns every spelling that counts as the answer.
func (a arguments) textAnswers() ([]string, error) {
	answers, err := a.answers()
	if err != nil {
		return nil, err
	}
	var spellings []string
	for _, answer := range answers {
		text := strings.TrimSpace(fmt.Sprint(answer))
		spellings = append(spellings, text)
		if marked, found := markedAnswer(text); found {
			spellings = append(spellings, marked)
		}
		// Tools that export a column of numbers often write 72 as 72.0.
		if _, isNumber := answer.(json.Number); isNumber {
			if x := parseDecimal(text); x != nil {
				digits, _ := x.FloatPrec()
				spellings = append(spellings, x.FloatString(digits))
			}
		}
	}
	return spellings, nil
}

func (a arguments) numberAnswers() ([]*big.Rat, error) {
	answers, err := a.answers()
	if err != nil {
		return nil, err
	}
	numbers := make([]*big.Rat, len(answers))
	for i, answer := range answers {
		text := strings.TrimSpace(fmt.Sprint(answer))
		if marked, found := markedAnswer(text); found {
			text = marked
		} else if boxed, found := lastBox(text); found {
			text = boxed
		}
		if numbers[i] = soleNumber(text); numbers[i] == nil {
			return nil, fmt.Errorf("the answer %.60q is not a number like 1,234.5 or -3/4, of at most %d digits", text, maxDigits)
		}
	}
	return numbers, nil
}

// amount returns nil for a key that is absent.
func (a arguments) amount(key string) (*big.Rat, error) {
	if a[key] == nil {
		return nil, nil
	}
	x := soleNumber(fmt.Sprint(a[key]))
	if x == nil || x.Sign() < 0 {
		return nil, fmt.Errorf("metadata.%s must be a number of at least 0", key)
	}
	return x, nil
}

// markedAnswer returns what follows the #### on the last line of a worked solution in GSM8K's style.
func markedAnswer(solution string) (string, bool) {
	i := strings.LastIndex(solution, "####")
	if i < 0 {
		return "", false
	}
	answer := strings.TrimSpace(solution[i+len("####"):])
	return answer, answer != "" && !strings.Contains(answer, "\n")
}
