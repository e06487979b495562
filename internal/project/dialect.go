package project

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A dialect is another program's way to write the settings. Its keys are copied to ours before those are
// read, so both pass the same checks, and each copy remembers the name and place that the user gave it.
type dialect struct {
	renames []rename
	read    []string          // the keys that prepare and finish read
	unused  []unusedKeys      // the keys that get a notice
	neutral map[string]string // keys that are honoured at this one value, or unset; any other gets a notice

	interpolates bool
	prepare      func(s *settings)                        // after the renames, before our keys are read
	finish       func(s *settings, c *Config, dir string) // after our keys are read
}

// A rename is a key that means the same as one of ours. With no key of theirs, it only changes a default.
type rename struct{ theirs, ours, fallback string }

// unusedKeys share one notice. A key that ends with .* stands for all inside it.
type unusedKeys struct {
	reason string
	keys   []string
}

// dialectOf returns nil for a file of our own. It goes by most of the top-level keys, so that one mistyped
// or misplaced key does not change how the others are read.
func dialectOf(s *settings) *dialect {
	count := func(keys string) int {
		return len(slices.DeleteFunc(strings.Fields(keys), func(key string) bool { return !s.has(key) }))
	}
	holds := func(section, key string) bool {
		node := s.entries[section].node
		return s.has(section+"."+key) || node != nil && slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.Value == key })
	}
	ours := count("dataset_type data model trainer algorithm")
	tinker := count("train eval checkpoint log_path tinker_base_url stats")
	areal := count("actor gconfig workflow_config train_dataset total_train_epochs allocation_mode cluster experiment_name trial_name")
	switch {
	case holds("train", "model_name"), tinker > max(ours, areal):
		return tinkerDialect()
	case holds("actor", "path"), areal > ours:
		return arealDialect()
	}
	return nil
}

// under spells out the keys of one section.
func under(section, names string) []string {
	keys := strings.Fields(names)
	for i, name := range keys {
		keys[i] = section + "." + name
	}
	return keys
}

func (d *dialect) keys() []string {
	keys := slices.Clone(d.read)
	for _, r := range d.renames {
		if r.theirs != "" {
			keys = append(keys, r.theirs)
		}
	}
	for _, group := range d.unused {
		keys = append(keys, group.keys...)
	}
	for key := range d.neutral {
		keys = append(keys, key)
	}
	return keys
}

func (d *dialect) sections() []string {
	var sections []string
	for _, key := range d.keys() {
		for key = sectionOf(key); key != ""; key = sectionOf(key) {
			sections = append(sections, key)
		}
	}
	slices.Sort(sections)
	return slices.Compact(sections)
}

func sectionOf(key string) string { return key[:max(0, strings.LastIndex(key, "."))] }

// matches reports whether a key is one of those listed, or inside one that ends with .*.
func matches(listed []string, key string) bool {
	return slices.ContainsFunc(listed, func(name string) bool {
		section, open := strings.CutSuffix(name, "*")
		return name == key || open && strings.HasPrefix(key, section)
	})
}

// translate copies the dialect's keys to ours.
func (s *settings) translate() {
	d := s.dialect
	keys := d.keys()
	for _, key := range slices.Concat(keys, s.order) {
		if !strings.HasSuffix(key, "*") && matches(keys, key) {
			s.known[key] = true
		}
	}
	if d.interpolates {
		s.interpolate()
	}
	s.written = slices.Clone(s.order)
	for _, r := range d.renames {
		s.adopt(r)
	}
	d.prepare(s)
}

func (s *settings) adopt(r rename) {
	if r.theirs != "" && !s.yields(r.theirs, r.ours) {
		e := s.entries[r.theirs]
		if s.node(r.theirs) == nil {
			e.node = nullNode()
		}
		s.names[r.ours] = r.theirs
		s.set(r.ours, e)
	}
	if r.fallback != "" && !s.filled(r.ours) {
		s.set(r.ours, entry{node: textNode(r.fallback)})
	}
}

// derive sets one of our keys to a value that was worked out from one of theirs.
func (s *settings) derive(theirs, ours string, value any) {
	if !s.yields(theirs, ours) {
		e := s.entries[theirs]
		e.node = textNode(fmt.Sprint(value))
		s.names[ours] = theirs
		s.set(ours, e)
	}
}

// yields reports whether our own key wins over theirs for the same setting. The later override does, and
// a file may hold only one of the two.
func (s *settings) yields(theirs, ours string) bool {
	own, other := s.entries[ours], s.entries[theirs]
	if own.turn != other.turn {
		return own.turn > other.turn
	}
	if s.filled(ours) && s.filled(theirs) {
		s.fail(ours, "sets the same as %s at %s: keep one", theirs, other.position)
	}
	return s.filled(ours)
}

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func nullNode() *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"} }

// name returns the key by which the user's file knows one of our settings.
func (s *settings) name(key string) string { return cmp.Or(s.names[key], key) }

// notice records a message that starts with a key and its place.
func (s *settings) notice(key, format string, args ...any) {
	s.notices = append(s.notices, fmt.Sprintf("%s: %s %s", s.position(key), s.name(key), fmt.Sprintf(format, args...)))
}

// noticeUnused names the dialect's keys that are set and have no effect.
func (s *settings) noticeUnused() {
	s.noticeKeys("not supported, so the run goes without", func(key string) bool {
		value, listed := s.dialect.neutral[key]
		return listed && !sameValue(s.node(key), value) || slices.Contains(s.unsupported, key)
	})
	for i, group := range s.dialect.unused {
		s.noticeKeys(group.reason, func(key string) bool {
			return matches(group.keys, key) || i == 0 && slices.Contains(s.idle, key)
		})
	}
}

func sameValue(node *yaml.Node, value string) bool {
	x, isNumber := parseNumber(node.Value)
	y, wantsNumber := parseNumber(value)
	return node.Kind == yaml.ScalarNode && (strings.EqualFold(node.Value, value) || isNumber && wantsNumber && x == y)
}

// noticeKeys lists keys and their lines, never their values. Many of one section are written as one item.
func (s *settings) noticeKeys(reason string, match func(key string) bool) {
	const fewKeys = 2
	var sections []string
	matched, total := map[string][]string{}, map[string]int{}
	for _, key := range s.written {
		if s.isSection(key) || !s.known[key] || !s.filled(key) {
			continue
		}
		section, _, _ := strings.Cut(key, ".")
		if total[section]++; match(key) {
			if matched[section] == nil {
				sections = append(sections, section)
			}
			matched[section] = append(matched[section], key)
		}
	}
	var items []string
	for _, section := range sections {
		switch keys := matched[section]; {
		case len(keys) <= fewKeys:
			for _, key := range keys {
				items = append(items, key+s.line(key))
			}
		case len(keys) == total[section]:
			items = append(items, section+".*"+s.line(keys[0]))
		default:
			items = append(items, braced(keys)+s.line(keys[0]))
		}
	}
	if len(items) > 0 {
		s.notices = append(s.notices, fmt.Sprintf("%s: %s: %s", s.file, reason, strings.Join(items, ", ")))
	}
}

// braced writes keys as section.{a, b}.
func braced(keys []string) string {
	section := sectionOf(keys[0])
	for slices.ContainsFunc(keys, func(key string) bool { return section != "" && !strings.HasPrefix(key, section+".") }) {
		section = sectionOf(section)
	}
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = strings.TrimPrefix(key, section+".")
	}
	return section + ".{" + strings.Join(names, ", ") + "}"
}

func (s *settings) line(key string) string {
	position := s.entries[key].position
	if line, err := strconv.Atoi(strings.TrimPrefix(position, s.file+":")); err == nil {
		return fmt.Sprintf(" (line %d)", line)
	}
	return " (" + position + ")"
}

// Key returns the name that the project's file has for one of our dotted keys, for use in a message.
func (p *Project) Key(key string) string { return cmp.Or(p.names[key], key) }
