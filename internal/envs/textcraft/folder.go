package textcraft

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
)

const (
	maxFiles = 20_000
	maxSlots = 9 // a crafting grid's, which also bounds the search in fill
	maxYield = 10_000
)

// readFolder reads the crafting recipes in and below a folder, and tells output what else it found.
func readFolder(dir string, given map[string][]string, output io.Writer) ([]*recipe, error) {
	files, err := jsonFiles(dir)
	if err != nil {
		return nil, err
	}
	var recipes []*recipe
	others := counts{}
	for _, path := range files {
		if _, isTag := tagOfFile(dir, path); isTag {
			continue
		}
		var fields map[string]any
		if err := jsonfile.ReadSmall(path, &fields); err != nil {
			return nil, err
		}
		kind, _ := fields["type"].(string)
		if kind = bare(kind); kind != "crafting_shaped" && kind != "crafting_shapeless" && (kind != "" || fields["result"] == nil) {
			others[cmp.Or(kind, "no type")]++
			continue
		}
		r, err := parseRecipe(kind, fields)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		r.file = path
		recipes = append(recipes, r)
	}
	if len(recipes) == 0 {
		return nil, fmt.Errorf("%s has no .json file of type crafting_shaped or crafting_shapeless", dir)
	}
	if len(others) > 0 {
		_, _ = fmt.Fprintf(output, "textcraft: %s has %d crafting recipes; files of other types are not used: %v\n", dir, len(recipes), others)
	}
	tags, err := readTags(dir, files, given)
	if err != nil {
		return nil, err
	}
	return recipes, tags.resolve(recipes, output)
}

// jsonFiles lists a folder in order, without hidden files such as those that macOS leaves in archives.
func jsonFiles(dir string) ([]string, error) {
	var files []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && strings.EqualFold(filepath.Ext(name), ".json"):
			files = append(files, filepath.Join(dir, name))
		}
		if len(files) > maxFiles {
			return fmt.Errorf("more than %d .json files, the limit", maxFiles)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("folder %s: %w", dir, err)
	}
	return files, nil
}

// bare strips a name's namespace.
func bare(name string) string { return name[strings.LastIndexByte(name, ':')+1:] }

// parseRecipe leaves tags among the options, as "#name".
func parseRecipe(kind string, fields map[string]any) (*recipe, error) {
	result, err := parseEntry(fields["result"])
	if err != nil || strings.HasPrefix(result.item, "#") {
		return nil, fmt.Errorf(`result must be an item's name, or {"item": name, "count": 1 to %d}`, maxYield)
	}
	r := &recipe{result: result.item, yield: result.count}
	switch kind {
	case "crafting_shaped":
		err = r.addShaped(fields)
	case "crafting_shapeless":
		ingredients, _ := fields["ingredients"].([]any)
		for i := 0; i < len(ingredients) && err == nil; i++ {
			err = r.addIngredient(fmt.Sprintf("ingredient %d", i+1), ingredients[i], 1)
		}
	default:
		err = errors.New(`the recipe has no type: add "type": "crafting_shaped" or "crafting_shapeless"`)
	}
	if err == nil && len(r.slots) == 0 {
		err = errors.New("the recipe takes nothing: give it a list of ingredients or, if it is shaped, a pattern and a key")
	}
	return r, err
}

func (r *recipe) addShaped(fields map[string]any) error {
	pattern, _ := fields["pattern"].([]any)
	key, _ := fields["key"].(map[string]any)
	symbols := counts{}
	for _, row := range pattern {
		text, isText := row.(string)
		if !isText {
			return errors.New("pattern must be a list of strings")
		}
		for _, symbol := range strings.ReplaceAll(text, " ", "") {
			symbols[string(symbol)]++
		}
	}
	for _, symbol := range symbols.items() {
		if key[symbol] == nil {
			return fmt.Errorf("the pattern has %q: add it to the key", symbol)
		}
		if err := r.addIngredient(fmt.Sprintf("key %q", symbol), key[symbol], symbols[symbol]); err != nil {
			return err
		}
	}
	for symbol := range key {
		if symbols[symbol] == 0 {
			return errors.New("the key has a symbol that the pattern lacks: use it or remove it")
		}
	}
	return nil
}

// addIngredient adds an item, a tag, or a list of alternatives, which stands in the recipe that many times.
func (r *recipe) addIngredient(where string, value any, times int) error {
	alternatives, isList := value.([]any)
	if !isList {
		alternatives = []any{value}
	}
	if len(alternatives) == 0 {
		return fmt.Errorf("%s is an empty list: name an item in it", where)
	}
	var s slot
	for _, alternative := range alternatives {
		entry, err := parseEntry(alternative)
		if err != nil {
			return fmt.Errorf("%s %w", where, err)
		}
		if s.options != nil && s.count != times*entry.count {
			return fmt.Errorf("%s has alternatives with different counts: write a recipe for each", where)
		}
		s.count, s.options = times*entry.count, append(s.options, entry.item)
	}
	s.name = strings.Replace(s.options[0], "#", tagPrefix, 1)
	if len(s.options) > 1 {
		s.name = listPrefix + strings.Join(s.options, "|")
	}
	r.add(s)
	if len(r.slots) > maxSlots || slices.ContainsFunc(r.slots, func(s slot) bool { return s.count > maxYield }) {
		return fmt.Errorf("a recipe takes at most %d kinds of ingredients, and %d of each", maxSlots, maxYield)
	}
	return nil
}

// parseEntry reads an item or a tag, as any version of the format spells it. A tag's name starts with "#".
func parseEntry(value any) (amount, error) {
	name, _ := value.(string)
	count := 1.0
	if fields, isObject := value.(map[string]any); isObject {
		item, _ := fields["item"].(string)
		id, _ := fields["id"].(string)
		name = cmp.Or(item, id)
		if tag, isTag := fields["tag"].(string); isTag && name == "" {
			name = "#" + tag
		}
		if fields["count"] != nil {
			count, _ = fields["count"].(float64)
		}
	}
	name, isTag := strings.CutPrefix(name, "#")
	if name = bare(name); name == "" || strings.Contains(name, "#") {
		return amount{}, errors.New(`must be a name, {"item": name} or {"tag": name}`)
	}
	if count < 1 || count > maxYield || count != math.Trunc(count) {
		return amount{}, fmt.Errorf("must have a whole count from 1 to %d", maxYield)
	}
	if isTag {
		name = "#" + name
	}
	return amount{name, int(count)}, nil
}
