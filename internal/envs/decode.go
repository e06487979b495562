package envs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"lockstep/agent"
)

// Decode reads env.options into the struct that settings points to, whose json tags are the valid keys.
// A key that is missing or null leaves its field as it was, so fill in the defaults first.
func (o Options) Decode(settings any) error {
	var given map[string]json.RawMessage
	if err := decode("env.options", o.Settings, &given); err != nil {
		return err
	}
	fields := fieldsOf(settings)
	for _, key := range slices.Sorted(maps.Keys(given)) {
		field, known := fields[key]
		if !known {
			valid := cmp.Or(strings.Join(slices.Sorted(maps.Keys(fields)), ", "), "none")
			return fmt.Errorf("env.options.%s is not an option of this environment, which takes %s", key, valid)
		}
		if err := decode("env.options."+key, given[key], field); err != nil {
			return err
		}
	}
	return nil
}

// fieldsOf returns a pointer to each tagged field of a struct, by its key.
func fieldsOf(pointer any) map[string]any {
	value, fields := reflect.ValueOf(pointer).Elem(), map[string]any{}
	for _, field := range reflect.VisibleFields(value.Type()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			fields[key] = value.FieldByIndex(field.Index).Addr().Interface()
		}
	}
	return fields
}

// ReadTask reads a row of one of Platoon's task files: goal, id, max_steps and misc. Any of them may be
// missing or null, and other columns are ignored. What a task must have is for its plugin to say.
func ReadTask(record json.RawMessage) (agent.Task, error) {
	var row struct {
		ID       json.RawMessage `json:"id"`
		Goal     string          `json:"goal"`
		MaxSteps *int            `json:"max_steps"`
		Misc     json.RawMessage `json:"misc"`
	}
	if err := decode("", record, &row); err != nil {
		return agent.Task{}, err
	}
	task := agent.Task{Goal: row.Goal}
	var number json.Number // tables often number their rows
	if json.Unmarshal(row.ID, &number) == nil {
		task.ID = number.String()
	} else if err := decode("id", row.ID, &task.ID); err != nil {
		return agent.Task{}, err
	}
	if row.MaxSteps != nil {
		if task.MaxSteps = *row.MaxSteps; task.MaxSteps < 1 {
			return agent.Task{}, fmt.Errorf("max_steps is %d: make it at least 1, or leave it out", task.MaxSteps)
		}
	}
	if !isNull(row.Misc) {
		if err := decode("misc", row.Misc, new(struct{})); err != nil {
			return agent.Task{}, err
		}
		task.Misc = row.Misc
	}
	return task, nil
}

// ReadMisc reads a task's misc into the struct that misc points to. Keys that it lacks are ignored.
func ReadMisc(t agent.Task, misc any) error { return decode("misc", t.Misc, misc) }

func isNull(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }

// decode reads the value of a key, which is "" for a whole row. Its errors speak of keys, not of Go's types.
func decode(key string, value json.RawMessage, target any) error {
	if isNull(value) {
		return nil
	}
	err := json.Unmarshal(value, target)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key = cmp.Or(strings.Trim(key+"."+wrong.Field, "."), "a row")
		return fmt.Errorf("%s must be %s, found %s", key, kindName(wrong.Type), wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(key, "the row"), err)
	}
	return nil
}

func kindName(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return "a whole number"
	case zero.CanUint():
		return "a whole number that is not negative"
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return "a list"
	}
	return "an object"
}
