package templates

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"lockstep/internal/datafile"
	"lockstep/internal/hub"
)

const (
	gsm8kName        = "openai/gsm8k"
	gsm8kInstruction = "\n\nReason step by step, and end with the answer as a number."
	// gsm8kDevRows is small because a run answers these rows twice.
	gsm8kDevRows = 32
)

// wordProblem is a row of GSM8K. Its answer is a worked solution that ends like "#### 72".
type wordProblem struct {
	Question string `json:"question" parquet:"question,optional"`
	Answer   string `json:"answer" parquet:"answer,optional"`
}

func gsm8kData(ctx context.Context, o Options) (files, error) {
	if o.Dataset != "" {
		return gsm8kTraining(o.Dataset)
	}
	splits := []string{"main/train-00000-of-00001.parquet", "main/test-00000-of-00001.parquet"}
	paths, err := hub.DatasetFiles(ctx, gsm8kName, splits, o.Log)
	if err != nil {
		return nil, fmt.Errorf("%w: check the network, or give a local copy with --dataset FILE", err)
	}
	data, err := gsm8kTraining(paths[0])
	if err != nil {
		return nil, err
	}
	test, err := readWordProblems(paths[1])
	data["test.jsonl"] = slices.Concat(test...)
	return data, err
}

// gsm8kTraining divides a file between training and development, which gets at most a tenth.
func gsm8kTraining(path string) (files, error) {
	rows, err := readWordProblems(path)
	if err != nil {
		return nil, err
	}
	if len(rows) < 2 {
		return nil, fmt.Errorf("%s has fewer than two rows: it needs one to train on and one to hold out", path)
	}
	cut := len(rows) - min(max(len(rows)/10, 1), gsm8kDevRows)
	return files{"train.jsonl": slices.Concat(rows[:cut]...), "dev.jsonl": slices.Concat(rows[cut:]...)}, nil
}

// readWordProblems turns a file in any format into the lines of a project's data file.
func readWordProblems(path string) (rows [][]byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: give a JSON Lines or Parquet file whose rows have a question and an answer", err)
	}
	defer func() { _ = file.Close() }()
	for record, err := range datafile.Stream(file, path) {
		if err != nil {
			return nil, err
		}
		var problem wordProblem
		if err := json.Unmarshal(record.JSON, &problem); err != nil {
			return nil, fmt.Errorf("%s:%d: write one object a line, with the strings question and answer (%w)", path, record.Line, err)
		}
		row, err := problem.row()
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, record.Line, err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (p wordProblem) row() ([]byte, error) {
	parts := strings.Split(p.Answer, "####")
	number := strings.TrimSpace(parts[len(parts)-1])
	if strings.TrimSpace(p.Question) == "" || number == "" {
		return nil, errors.New(`a row needs a question, and an answer that ends like "#### 72"`)
	}
	prompt, promptErr := json.Marshal(p.Question + gsm8kInstruction)
	answer, answerErr := json.Marshal(number)
	const format = `{"messages": [{"role": "user", "content": %s}], "rewards": ["final_number"], "metadata": {"answer": %s}}` + "\n"
	return fmt.Appendf(nil, format, prompt, answer), errors.Join(promptErr, answerErr)
}
