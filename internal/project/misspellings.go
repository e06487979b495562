package project

import (
	"fmt"
	"slices"
)

// misspellings finds a row's extra fields that are one letter away from an optional field which the row
// lacks. Extra fields are allowed, so nothing else would show that "tool" restricts no tools.
type misspellings struct {
	meant map[string]string // for each name seen, the field that it is close to, or ""
	found []misspelling     // the first use of each name
}

type misspelling struct{ position, name, meant string }

func (m misspelling) String() string {
	return fmt.Sprintf("%s: the field %q is not used: did you mean %s?", m.position, m.name, m.meant)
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
			m.found = append(m.found, misspelling{r.Position(), field.name, meant})
		}
	}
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
