package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const finishName, launchName = "finish", "launch_subagent"

var (
	identifier = regexp.MustCompile(`^[\pL_][\pL\pN_]*$`)
	aString    = json.RawMessage(`{"type":"string"}`)

	finishFunction = Function{
		Name:   finishName,
		Doc:    "End the task.",
		Params: []Param{{Name: "message", Schema: aString, Default: json.RawMessage(`""`)}},
	}
	launchParams = []Param{
		{Name: "goal", Schema: aString},
		{Name: "max_steps", Schema: json.RawMessage(`{"type":"integer"}`), Default: json.RawMessage("15")},
	}
)

// function returns launch_subagent, without a Call.
func (s *Subagents) function() Function {
	f := Function{Name: launchName, Params: s.Params}
	f.Doc = cmp.Or(s.Doc, "Give a goal to a helper, which uses your steps. Returns its report.")
	if len(f.Params) == 0 {
		f.Params = launchParams
	}
	return f
}

// functions returns all that the model can call.
func (t *trajectory) functions() []Function {
	all := slices.Clone(t.offer.Functions)
	if t.offer.Subagents != nil {
		all = append(all, t.offer.Subagents.function())
	}
	return append(all, finishFunction)
}

func (o Offer) check() error {
	taken := map[string]bool{finishName: true, launchName: true}
	for _, f := range o.Functions {
		switch {
		case !identifier.MatchString(f.Name) || taken[f.Name]:
			return fmt.Errorf("a function cannot be named %q: use an identifier that no other has, nor %s or %s", f.Name, finishName, launchName)
		case f.Call == nil:
			return fmt.Errorf("the function %s has no Call", f.Name)
		}
		taken[f.Name] = true
		if err := f.checkParams(); err != nil {
			return err
		}
	}
	if o.Subagents == nil {
		return nil
	}
	if o.Subagents.Fork == nil {
		return errors.New("its Subagents have no Fork")
	}
	return o.Subagents.function().checkParams()
}

func (f Function) checkParams() error {
	taken := map[string]bool{}
	for i, p := range f.Params {
		switch {
		case !identifier.MatchString(p.Name) || taken[p.Name]:
			return fmt.Errorf("a parameter of %s cannot be named %q: use an identifier that no other has", f.Name, p.Name)
		case len(p.Schema) > 0 && !json.Valid(p.Schema) || len(p.Default) > 0 && !json.Valid(p.Default):
			return fmt.Errorf("the parameter %s of %s has a schema or a default that is not JSON", p.Name, f.Name)
		case i > 0 && len(p.Default) == 0 && len(f.Params[i-1].Default) > 0:
			return fmt.Errorf("the parameter %s of %s is required: put it before those with a default", p.Name, f.Name)
		}
		taken[p.Name] = true
	}
	return nil
}

// bind returns the model's arguments with the defaults filled in, or says what is wrong with them.
func (f Function) bind(arguments json.RawMessage) (json.RawMessage, error) {
	var given map[string]json.RawMessage
	if err := json.Unmarshal(arguments, &given); err != nil {
		return nil, fmt.Errorf("the arguments of %s must be a JSON object", f.Name)
	}
	var bound []string
	for _, p := range f.Params {
		value, ok := given[p.Name]
		if !ok {
			value = p.Default
		}
		if len(value) == 0 {
			return nil, fmt.Errorf("%s needs the argument %s", f.signature(), p.Name)
		}
		delete(given, p.Name)
		bound = append(bound, quote(p.Name)+":"+string(value))
	}
	if len(given) > 0 {
		return nil, fmt.Errorf("%s has no parameter %q", f.signature(), slices.Sorted(maps.Keys(given))[0])
	}
	return json.RawMessage("{" + strings.Join(bound, ",") + "}"), nil
}

var (
	pythonTypes     = map[string]string{"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}
	pythonConstants = map[string]string{"null": "None", "true": "True", "false": "False"}
)

// signature spells a function as Python does. A default shows its own type.
func (f Function) signature() string {
	var params []string
	for _, p := range f.Params {
		var schema struct{ Type string }
		text := p.Name
		if value := string(p.Default); value != "" {
			text += "=" + cmp.Or(pythonConstants[value], value)
		} else if json.Unmarshal(p.Schema, &schema) == nil && pythonTypes[schema.Type] != "" {
			text += ": " + pythonTypes[schema.Type]
		}
		params = append(params, text)
	}
	return f.Name + "(" + strings.Join(params, ", ") + ")"
}

// encode returns JSON for the model to read, so it leaves <, > and & alone.
func encode(value any) (json.RawMessage, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes()), err
}

func quote(text string) string {
	quoted, _ := encode(text) // a string always encodes
	return string(quoted)
}

// plain returns a string's text, nothing for null, and any other value as it is.
func plain(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
