package project

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"lockstep/internal/datafile"
	"lockstep/model/chat"
)

// Row is one record of a data file, whatever shape it was written in.
type Row struct {
	File      string
	Line      int
	Messages  []chat.Message // with $name replaced
	Text      string         // in place of Messages, for midtrain
	Rewards   []string
	Tools     []string        // the names of the tools to offer; nil means all, and empty means none
	Metadata  json.RawMessage // an object as it was written, with the row's answer if that stood apart; or nil
	Variables json.RawMessage // an object as it was written, or nil
	Docker    string          // the image of the row's sandbox, or ""
	DockerEnv map[string]string
	Task      json.RawMessage // in a project with an environment, in place of all the above: an object for it to read
	Generated bool            // Task is one of the environment's own
}

// Position returns the row's place, like "train.jsonl:12".
func (r Row) Position() string {
	return fmt.Sprintf("%s:%d", r.File, r.Line)
}

// A rowParser reads one row after another.
type rowParser struct {
	schema
	split    splitter
	misspelt misspellings
	found    map[string]bool // the fields whose column of data.columns some row had

	row    *Row      // the current one
	cells  bool      // it is from a table of text
	fields object    // its own, as data.columns names them
	names  variables // once they are needed
	faults []error
}

func (p *rowParser) fail(format string, args ...any) {
	p.faults = append(p.faults, fmt.Errorf(format, args...))
}

// check is a record's first reading, which validates its JSON and looks for misspelt fields.
func (p *rowParser) check(r *Row, record datafile.Record) []error {
	columns, err := p.split.line(record.JSON)
	if err != nil {
		return []error{err}
	}
	faults := p.fill(r, columns, record.Cells)
	if p.datasetType != Midtrain && !p.tasks {
		p.misspelt.note(r, p.fields)
	}
	return faults
}

// parse reads a record again that check has passed.
func (p *rowParser) parse(r *Row, record datafile.Record) []error {
	columns, _ := splitObject(record.JSON)
	return p.fill(r, columns, record.Cells)
}

// fill sets the row's fields and returns everything that is wrong with it.
func (p *rowParser) fill(r *Row, columns object, cells bool) []error {
	p.row, p.cells, p.names, p.faults = r, cells, nil, nil
	fields := p.rename(columns)
	if p.tasks {
		r.Task = p.task(fields)
		return p.faults
	}
	isText := p.datasetType == Midtrain || p.datasetType == "" && fields.get(p.opener(fields)) == nil && fields.get("text") != nil
	if p.cells && !isText {
		p.decodeCells(fields)
	}
	switch p.fields = fields; {
	case len(p.faults) > 0:
	case isText:
		r.Text = p.text(fields)
	default:
		r.Metadata, r.Variables = p.dictionary(fields, "metadata"), p.dictionary(fields, "variables")
		r.Rewards = p.rewardNames(fields.get("rewards"))
		r.Tools = p.tools(fields.get("tools"))
		r.Docker = p.image(fields.get("docker"))
		r.DockerEnv = p.environment(fields.get("docker_env"))
		r.Messages = p.conversation(fields)
	}
	return p.faults
}

func (p *rowParser) text(fields object) string {
	text := fields.text("text")
	switch {
	case text != "":
	case fields.get(p.opener(fields)) != nil:
		p.fail(`a midtrain row needs "text": to learn from its %s, use dataset_type sft`, p.opener(fields))
	default:
		p.fail(`a midtrain row needs text that is not empty, like {"text": "..."}: it has %s (data.columns can name another column)`,
			fields.listing())
	}
	return text
}

// dictionary returns a copy, so that the row does not keep its whole line in memory.
func (p *rowParser) dictionary(fields object, key string) json.RawMessage {
	value := fields.get(key)
	if value != nil && !opensWith(value, '{') {
		p.fail("%s must be a JSON object", key)
		return nil
	}
	return bytes.Clone(value)
}

func (p *rowParser) rewardNames(value json.RawMessage) []string {
	names, ok := splitNames(value)
	switch {
	case value != nil && !ok:
		p.fail(`rewards must be a list of names, like ["exact_match"]`)
	case len(names) == 0 && len(p.rewards) > 0:
		return p.rewards
	case len(names) == 0 && p.datasetType == RL:
		p.fail(`an rl row needs rewards, like "rewards": ["exact_match"]: name them in the row, or for all rows in data.rewards`)
	case len(names) == 0:
		return nil
	case repeated(names) != "":
		p.fail("rewards lists %.60q twice: keep one", repeated(names))
	}
	return names
}

func (p *rowParser) tools(value json.RawMessage) []string {
	if value == nil {
		return nil
	}
	names, ok := splitNames(value)
	switch {
	case !ok:
		p.fail(`tools must be a list of names, like ["search"]: the tools themselves are defined in tools.py or by an MCP server`)
	case repeated(names) != "":
		p.fail("tools lists %.60q twice: keep one", repeated(names))
	}
	return names
}

// repeated returns a name that is listed twice, or "".
func repeated(names []string) string {
	if len(names) < 2 {
		return ""
	}
	sorted := slices.Sorted(slices.Values(names))
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return sorted[i]
		}
	}
	return ""
}

func (p *rowParser) image(value json.RawMessage) string {
	image := strings.TrimSpace(unquote(value))
	odd := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	if value != nil && !opensWith(value, '"') || strings.HasPrefix(image, "-") || strings.ContainsFunc(image, odd) {
		p.fail(`docker must be the name of an image, like "python:3.11-slim"`)
	}
	return image
}

// environment never quotes a value in a fault: it may be a key.
func (p *rowParser) environment(value json.RawMessage) map[string]string {
	members, ok := splitObject(value)
	if value != nil && !ok {
		p.fail(`docker_env must be an object of strings, like {"LEVEL": "2"}`)
	}
	if len(members) == 0 {
		return nil
	}
	environment := make(map[string]string, len(members))
	for _, m := range members {
		switch text := unquote(m.value); {
		case m.isNull(): // tables exported as JSON fill the gaps so
		case m.name == "" || strings.ContainsAny(m.name, "=\x00"):
			name, _, _ := strings.Cut(m.name, "=")
			p.fail("docker_env has a name that is empty or holds = or NUL (it starts %.60q)", name)
		case !opensWith(m.value, '"') || strings.Contains(text, "\x00"):
			p.fail("docker_env's %.60q must be a string in quotes, without NUL", m.name)
		default:
			environment[m.name] = text
		}
	}
	return environment
}
