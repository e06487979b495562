package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"lockstep/model/chat"
)

// Row is one line of a data file.
type Row struct {
	File      string
	Line      int
	Messages  []chat.Message // with $name replaced
	Rewards   []string
	Metadata  json.RawMessage // an object as it was written, or nil
	Variables json.RawMessage // likewise
}

// Position returns the row's place, like "train.jsonl:12".
func (r Row) Position() string {
	return fmt.Sprintf("%s:%d", r.File, r.Line)
}

// readRows returns the good rows of a file and reports the others. With an unknown dataset type it
// checks what all types share.
func readRows(path, datasetType string, problems *Problems) []Row {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s does not exist: data files are looked for in the project's folder", path)
	}
	if err != nil {
		problems.Add("", err)
		return nil
	}
	defer func() { _ = file.Close() }()
	var rows []Row
	before := problems.count
	for line, err := range Lines(file, path) {
		if err != nil {
			problems.Add("", err)
			continue
		}
		row := Row{File: path, Line: line.Number}
		if len(rows) == 0 && problems.count == before && !looksLikeLines(line.Text) {
			problems.Add(row.Position(), errors.New(
				"this is not JSON Lines: write each row as one JSON object on one line (`jq -c` does, or `jq -c '.[]'` for a list)"))
			break
		}
		faults := row.parse(line.Text, datasetType)
		for _, fault := range faults {
			problems.Add(row.Position(), fault)
		}
		if len(faults) == 0 {
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 && problems.count == before {
		problems.Add(path, errors.New("the file has no rows"))
	}
	return rows
}

// looksLikeLines spots a JSON list or indented JSON by its first line, which spares a message for
// every later one.
func looksLikeLines(first []byte) bool {
	return first[0] != '[' && !bytes.Equal(first, []byte("{"))
}

// parse fills the row and returns everything that is wrong with it.
func (r *Row) parse(text []byte, datasetType string) []error {
	if !json.Valid(text) {
		return []error{explainInvalid(text)}
	}
	fields, err := parseObject(text)
	if err != nil {
		return []error{fmt.Errorf("the row %w", err)}
	}
	var faults []error
	for _, key := range []string{"tools", "docker", "docker_env"} {
		if fields.filled(key) {
			faults = append(faults, fmt.Errorf("the field %s is not supported yet: remove it", key))
		}
	}
	r.Metadata, r.Variables = fields.get("metadata"), fields.get("variables")
	names := variables{}
	faults = append(faults, names.add("metadata", r.Metadata), names.add("variables", r.Variables))
	faults = append(faults, r.parseRewards(fields.get("rewards"), datasetType))
	r.Messages, err = parseMessages(fields.get("messages"), names)
	if err == nil {
		err = checkTurns(r.Messages, datasetType)
	}
	return slices.DeleteFunc(append(faults, err), func(fault error) bool { return fault == nil })
}

func explainInvalid(text []byte) error {
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && syntax.Offset > 0 {
		// Python's json module writes these.
		if rest := text[syntax.Offset-1:]; bytes.HasPrefix(rest, []byte("NaN")) || bytes.HasPrefix(rest, []byte("Infinity")) {
			return errors.New("not valid JSON, which has no NaN or Infinity: write null or a number")
		}
	}
	return fmt.Errorf("not valid JSON: %w", err)
}

func (r *Row) parseRewards(raw json.RawMessage, datasetType string) error {
	if raw != nil && json.Unmarshal(raw, &r.Rewards) != nil {
		return errors.New(`rewards must be a list of names, like ["exact_match"]`)
	}
	if len(r.Rewards) == 0 && datasetType == RL {
		return errors.New(`an rl row needs rewards, like "rewards": ["exact_match"]`)
	}
	sorted := slices.Sorted(slices.Values(r.Rewards))
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return fmt.Errorf("rewards lists %.60q twice: keep one", sorted[i])
		}
	}
	return nil
}

func checkTurns(messages []chat.Message, datasetType string) error {
	byAssistant := func(m chat.Message) bool { return m.Role == "assistant" }
	switch {
	case datasetType == RL && byAssistant(messages[len(messages)-1]):
		return errors.New("the messages of an rl row are its prompt and must not end with the assistant's: " +
			"move the answer to metadata, or use dataset_type sft")
	case datasetType == SFT && !slices.ContainsFunc(messages, byAssistant):
		return errors.New("an sft row needs an assistant message to learn from")
	}
	return nil
}
