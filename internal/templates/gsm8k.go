package templates

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"lockstep/internal/hub"
	"lockstep/internal/project"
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
		return nil, fmt.Errorf("%s has %d rows: it needs one to train on and one to hold out", path, len(rows))
	}
	cut := len(rows) - min(max(len(rows)/10, 1), gsm8kDevRows)
	return files{"train.jsonl": slices.Concat(rows[:cut]...), "dev.jsonl": slices.Concat(rows[cut:]...)}, nil
}

// readWordProblems turns a JSON Lines or Parquet file into the lines of a project's data file.
func readWordProblems(path string) ([][]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: give a JSON Lines or Parquet file whose rows have a question and an answer", err)
	}
	defer func() { _ = file.Close() }()
	buffered := bufio.NewReader(file)
	if head, _ := buffered.Peek(4); string(head) == "PAR1" { // any error comes again with the next read
		return readParquet(path)
	}
	return readLines(buffered, path)
}

func readLines(r io.Reader, path string) (rows [][]byte, err error) {
	for line, err := range project.Lines(r, path) {
		if err != nil {
			return nil, err
		}
		var problem wordProblem
		if err := json.Unmarshal(line.Text, &problem); err != nil {
			return nil, fmt.Errorf("%s:%d: write one object a line, with the strings question and answer (%w)", path, line.Number, err)
		}
		row, err := problem.row()
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, line.Number, err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func readParquet(path string) (rows [][]byte, err error) {
	defer func() {
		// The library panics on some damaged files, and on columns that it cannot convert.
		if cause := recover(); cause != nil {
			rows, err = nil, fmt.Errorf("%s cannot be read as Parquet with the string columns question and answer: %v", path, cause)
		}
	}()
	problems, err := parquet.ReadFile[wordProblem](path)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read as Parquet: %w", path, err)
	}
	for i, problem := range problems {
		row, err := problem.row()
		if err != nil {
			return nil, fmt.Errorf("%s: row %d: %w", path, i+1, err)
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
