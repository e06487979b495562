package textcraft

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
)

// tags maps a tag to its members: items, and other tags as "#name".
type tags map[string][]string

const maxUnknownTags = 20 // in one error

var tagPath = regexp.MustCompile(`(?:^|/)tags/(.+)\.(?i:json)$`)

// tagOfFile names the tag of a file under a folder called tags, as in tags/items/planks.json. Those of blocks or
// fluids keep their folder in the name, so no recipe meets them.
func tagOfFile(dir, path string) (name string, isTag bool) {
	relative, _ := filepath.Rel(dir, path) // path was made by joining to dir
	found := tagPath.FindStringSubmatch(filepath.ToSlash(relative))
	if found == nil {
		return "", false
	}
	return strings.TrimPrefix(strings.TrimPrefix(found[1], "items/"), "item/"), true
}

// readTags reads the tag files among files, and those beside dir as in a data pack. Given tags replace them.
func readTags(dir string, files []string, given map[string][]string) (tags, error) {
	parent := filepath.Join(dir, "..")
	beside, err := jsonFiles(filepath.Join(parent, "tags"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	t := tags{}
	for i, path := range slices.Concat(files, beside) {
		root := dir
		if i >= len(files) {
			root = parent
		}
		name, isTag := tagOfFile(root, path)
		if !isTag {
			continue
		}
		var file struct {
			Values []any `json:"values"`
		}
		if err := jsonfile.ReadSmall(path, &file); err != nil {
			return nil, err
		}
		if file.Values == nil {
			return nil, fmt.Errorf(`%s: a file under tags needs a list of "values"`, path)
		}
		for _, value := range file.Values {
			if err := t.add(name, value); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		name := bare(strings.TrimPrefix(key, "#"))
		t[name] = []string{}
		for _, value := range given[key] {
			if err := t.add(name, value); err != nil {
				return nil, fmt.Errorf("env.options.tags.%s: %w", key, err)
			}
		}
	}
	return t, nil
}

func (t tags) add(tag string, value any) error {
	member, err := parseEntry(value)
	if err != nil {
		return fmt.Errorf("each member %w", err)
	}
	t[tag] = append(t[tag], member.item)
	return nil
}

// resolve replaces the tags among the recipes' options by their items.
func (t tags) resolve(recipes []*recipe, output io.Writer) error {
	known := map[string]bool{}
	for _, r := range recipes {
		known[r.result] = true
		for _, s := range r.slots {
			for _, option := range s.options {
				if !strings.HasPrefix(option, "#") {
					known[option] = true
				}
			}
		}
	}
	var guessed []string
	members := func(name string) []string {
		tag, isTag := strings.CutPrefix(name, "#")
		if isTag && t[tag] == nil {
			t[tag], guessed = guessMembers(tag, known), append(guessed, tag)
		}
		if !isTag {
			return nil
		}
		return t[tag]
	}
	var unknown []error // all at once, so that one edit mends them
	reported := map[string]bool{}
	for _, r := range recipes {
		for i, s := range r.slots {
			var items []string
			for _, option := range s.options {
				for _, name := range ingredientsFirst(counts{option: 1}, members) {
					if tag, isTag := strings.CutPrefix(name, "#"); !isTag {
						items = append(items, name)
					} else if len(t[tag]) == 0 && !reported[tag] {
						reported[tag] = true
						unknown = append(unknown, fmt.Errorf("%s: the tag %s has no known items: list them in env.options.tags.%[2]s", r.file, tag))
					}
				}
			}
			if items == nil && unknown == nil {
				return fmt.Errorf("%s: %s leads only to other tags: list its items in env.options.tags", r.file, s.name)
			}
			seen := map[string]bool{}
			r.slots[i].options = slices.DeleteFunc(items, func(item string) (repeated bool) {
				repeated, seen[item] = seen[item], true
				return repeated
			})
		}
	}
	if unknown != nil {
		return errors.Join(unknown[:min(len(unknown), maxUnknownTags)]...)
	}
	if guessed != nil {
		slices.Sort(guessed)
		_, _ = fmt.Fprintf(output, "textcraft: these tags are not defined, so their items are guessed from names (env.options.tags sets them): %s\n", strings.Join(guessed, ", "))
	}
	return nil
}

// guessMembers finds a tag's items by name: ropes is rope if there is such an item, and else *_ropes and *_rope.
func guessMembers(tag string, known map[string]bool) []string {
	singular := strings.TrimSuffix(tag, "s")
	if known[singular] && singular != tag {
		return []string{singular}
	}
	items := []string{} // not nil, which would mean that the tag is yet to be guessed
	for _, item := range slices.Sorted(maps.Keys(known)) {
		if item == tag || strings.HasSuffix(item, "_"+tag) || strings.HasSuffix(item, "_"+singular) {
			items = append(items, item)
		}
	}
	return items
}
