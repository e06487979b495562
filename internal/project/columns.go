package project

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A schema is what the configuration says about reading rows.
type schema struct {
	datasetType string // with "", rows are checked for what all types share
	columns     map[string]string
	mapped      []string // the keys of columns that the dataset type reads, in order
	rewards     []string // for the rows that name none
	tasks       bool     // the rows are an environment's, and it knows their fields
}

// textFields are what a row is made of, and optionalFields what it may have beside them.
func textFields() []string {
	return []string{"messages", "conversations", "prompt", "question", "completion", "answer", "text"}
}

func optionalFields() []string {
	return []string{"system", "rewards", "tools", "metadata", "variables", "docker", "docker_env"}
}

func schemaOf(c Config) schema {
	s := schema{datasetType: c.DatasetType, columns: c.Data.Columns}
	if s.tasks = c.Env.Name != ""; s.tasks {
		s.mapped = slices.DeleteFunc(slices.Sorted(maps.Keys(s.columns)), func(field string) bool { return !s.maps(field) })
		return s
	}
	if c.DatasetType == RL {
		s.rewards = c.Data.Rewards
	}
	for _, field := range append(textFields(), optionalFields()...) {
		if s.maps(field) && (c.DatasetType == "" || (field == "text") == (c.DatasetType == Midtrain)) {
			s.mapped = append(s.mapped, field)
		}
	}
	return s
}

func (s schema) maps(field string) bool { return s.columns[field] != "" }

// checkColumns refuses a data.columns that could not work on any file.
func (p *Project) checkColumns(s *settings) {
	rows, fields := schemaOf(p.Config), append(textFields(), optionalFields()...)
	if rows.tasks {
		return
	}
	opener := ""
	for _, field := range slices.Sorted(maps.Keys(rows.columns)) {
		switch key := "data.columns." + field; {
		case !slices.Contains(fields, field):
			s.fail(key, "is not a field of a row: write `field: column`, with one of %s", strings.Join(fields, ", "))
		case !slices.Contains(rows.mapped, field):
			p.notice("%s does not affect %s training", key, p.Config.DatasetType)
		case !slices.Contains(openers(), field):
		case opener != "":
			s.fail(key, "and data.columns.%s both say where the conversation starts: keep one", opener)
		default:
			opener = field
		}
	}
	if name := repeated(p.Config.Data.Rewards); name != "" {
		s.fail("data.rewards", "lists %.60q twice: keep one", name)
	}
}

// rename gives the columns of data.columns the names of their fields. It hides their own names, and any other
// column with such a field's name.
func (p *rowParser) rename(columns object) object {
	if len(p.mapped) == 0 {
		return columns
	}
	if p.found == nil {
		p.found = map[string]bool{}
	}
	fields := slices.DeleteFunc(slices.Clone(columns), func(m member) bool {
		return slices.ContainsFunc(p.mapped, func(field string) bool { return m.name == field || m.name == p.columns[field] })
	})
	for _, field := range p.mapped {
		value, found := p.column(columns, p.columns[field])
		if found {
			p.found[field], fields = true, append(fields, member{field, value})
		} else if slices.Contains(textFields(), field) {
			p.fail("data.columns.%s names the column %.60q, which the row lacks: it has %s", field, p.columns[field], columns.listing())
		}
	}
	return fields
}

// column finds a value by its name or, inside objects, by names joined with dots.
func (p *rowParser) column(columns object, name string) (json.RawMessage, bool) {
	if i := slices.IndexFunc(columns, func(m member) bool { return m.name == name }); i >= 0 {
		return columns[i].value, true
	}
	outer, rest, dotted := strings.Cut(name, ".")
	value := columns.get(outer)
	if p.cells && dotted && value != nil {
		value, _ = embedded(unquote(value))
	}
	if inner, ok := splitObject(value); ok && dotted {
		return p.column(inner, rest)
	}
	return nil, false
}

// listing names the first few members.
func (o object) listing() string {
	const most = 12
	var names []string
	for _, m := range o[:min(len(o), most)] {
		names = append(names, fmt.Sprintf("%.40q", m.name))
	}
	switch {
	case len(o) == 0:
		return "no fields"
	case len(o) > most:
		names = append(names, "and more")
	}
	return strings.Join(names, ", ")
}

// checkFound refuses a mapping of an optional field, which single rows may lack, if a whole file does.
func (s schema) checkFound(path string, found map[string]bool) error {
	var errs []error
	for _, field := range s.mapped {
		if !found[field] {
			errs = append(errs, fmt.Errorf("%s: data.columns.%s names the column %.60q, which no row has: correct the name or remove the key",
				path, field, s.columns[field]))
		}
	}
	return errors.Join(errs...)
}
