package project

import (
	"fmt"
	"slices"
	"strings"

	"lockstep/model/chat"
)

// misspellings finds a row's extra fields that are one letter away from an optional field which the row
// lacks, or that hold a part of its prompt. Extra fields are allowed, so nothing else would show that "tool"
// restricts no tools, or that the model never sees Alpaca's "input".
type misspellings struct {
	meant map[string]string // for each name seen, the field that it is close to, or ""
	found []misspelling     // the first use of each name
}

type misspelling struct{ position, name, advice string }

func (m misspelling) String() string {
	return fmt.Sprintf("%s: the field %q is not used: %s", m.position, m.name, m.advice)
}

func (m *misspellings) note(r *Row, fields object) {
	if m.meant == nil {
		m.meant = map[string]string{}
	}
	for _, field := range fields {
		meant, seen := m.meant[field.name]
		if !seen {
			meant = Nearest(field.name, []string{"metadata", "variables", "tools", "docker", "docker_env"})
			if meant == field.name || distance(field.name, meant) > 1 {
				meant = ""
			}
			m.meant[field.name] = meant
		}
		if meant != "" && fields.get(meant) == nil && m.isNew(field.name) {
			m.found = append(m.found, misspelling{r.Position(), field.name, "did you mean " + meant + "?"})
		}
		if advice := promptAdvice(field.name); advice != "" && m.isNew(field.name) && isLeftOut(r, field) {
			m.found = append(m.found, misspelling{r.Position(), field.name, advice})
		}
	}
}

// promptAdvice returns "" unless well-known data sets keep a part of the prompt under this name.
func promptAdvice(name string) string {
	switch name {
	case "system", "system_prompt":
		return "to start the conversation with it, set data.columns.system to " + name
	case "instruction", "input", "context", "passage", "choices", "options", "history":
		return "if the model needs it, make it a part of the prompt"
	}
	return ""
}

// isLeftOut reports whether a field holds text, or a list, that none of the row's messages repeats.
func isLeftOut(r *Row, field member) bool {
	value := field.value
	if items, _ := splitList(value); len(items) > 0 {
		if value = items[0]; !opensWith(value, '"') {
			return r.Messages != nil
		}
	}
	text := strings.TrimSpace(unquote(value))
	return r.Messages != nil && !slices.ContainsFunc(r.Messages, func(m chat.Message) bool {
		// Templating may have changed a system field that is used.
		return strings.Contains(m.Content, text) || field.name == "system" && m.Role == "system" && strings.Contains(text, "$")
	})
}

func (m *misspellings) isNew(name string) bool {
	return !slices.ContainsFunc(m.found, func(other misspelling) bool { return other.name == name })
}

// merge adds what was found later in the file.
func (m *misspellings) merge(later []misspelling) {
	for _, found := range later {
		if m.isNew(found.name) && len(m.found) < maxAlike {
			m.found = append(m.found, found)
		}
	}
}
