package textcraft

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lockstep/internal/envs"
)

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		must(t, os.WriteFile(path, []byte(text), 0o666))
	}
	return dir
}

func shapeless(result string, count int, ingredients string) string {
	return fmt.Sprintf(`{"type": "pack:crafting_shapeless", "ingredients": [%s], "result": {"item": "pack:%s", "count": %d}}`, ingredients, result, count)
}

const shapedKite = `{"type": "crafting_shaped", "pattern": ["C C", " R ", "F"], "result": {"id": "pack:kite"},
	"key": {"C": {"tag": "pack:cloths"}, "R": "#pack:rods", "F": [{"item": "pack:twine"}, {"tag": "glues"}]}}`

var pack = map[string]string{
	"recipes/toys/kite.json":     "\ufeff" + shapedKite,
	"recipes/toys/._kite.json":   "\x00\x05",
	"recipes/red_cloth.json":     shapeless("red_cloth", 2, `{"item": "pack:twine", "count": 3}`),
	"recipes/blue_cloth.JSON":    shapeless("blue_cloth", 1, `"red_cloth", "woad"`),
	"recipes/quilt.json":         shapeless("quilt", 1, `"#cloths", "red_cloth"`),
	"recipes/bar.json":           shapeless("bar", 3, `"stack"`),
	"recipes/stack.json":         shapeless("stack", 1, `"bar", "bar", "bar"`),
	"recipes/wire.json":          shapeless("wire", 4, `"bar"`),
	"recipes/cage.json":          shapeless("cage", 1, `"wire", "wire", "stack"`),
	"recipes/yeast.json":         shapeless("yeast", 2, `"yeast", "woad"`),
	"recipes/brick.json":         `{"type": "pack:smelting", "result": "brick"}`,
	"recipes/about.json":         `{"version": 1}`,
	"tags/items/rods.json":       `{"values": ["pack:reed", "#pack:stiff_rods"]}`,
	"tags/items/stiff_rods.json": `{"values": [{"id": "pack:cane", "required": false}, "#rods"]}`,
}

func openPack(t *testing.T) *plugin {
	t.Helper()
	return open(t, folder(t, pack), `{"recipes": "recipes", "tags": {"pack:glues": ["paste"]}, "train_tasks": 20, "eval_tasks": 5}`)
}

func TestAFolderIsReadWhole(t *testing.T) {
	p := openPack(t)
	info, err := p.newSession(nil, counts{"bar": 5}).getInfo(t.Context(), []byte(`{"items": ["kite", "bar", "unheard"]}`))
	must(t, err)
	got, _ := json.Marshal(info)
	want := `[{"item":"kite","can_craft":true,"is_base":false,"in_inventory":0,"crafting_depth":2,"recipes":[{"ingredients":{` +
		`"one_of:twine|#glues":{"count":1,"use_one_of":["twine","paste"]},"tag:cloths":{"count":2,"use_one_of":["blue_cloth","red_cloth"]},` +
		`"tag:rods":{"count":1,"use_one_of":["reed","cane"]}},"result_count":1}]},` +
		`{"item":"bar","can_craft":true,"is_base":true,"in_inventory":5,"crafting_depth":0,"recipes":[{"ingredients":{"stack":1},"result_count":3}]},` +
		`{"item":"unheard","can_craft":false,"is_base":false,"in_inventory":0,"crafting_depth":0,"recipes":[]}]`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	for _, notice := range []string{"9 crafting recipes", "1x no type, 1x smelting", "sets them): cloths\n"} {
		if !strings.Contains(fmt.Sprint(p.output), notice) {
			t.Errorf("%q lacks %q", p.output, notice)
		}
	}
	train, heldOut, err := p.Tasks(t.Context())
	must(t, err)
	for _, task := range append(train, heldOut...) {
		if m := replay(t, p, task); m.Depth != 2 || task.MaxSteps != 50 {
			t.Errorf("%s has depth %d and %d steps", task.Goal, m.Depth, task.MaxSteps)
		}
	}
}

func TestCraftingWithChoices(t *testing.T) {
	b := openPack(t).book
	for _, c := range []struct {
		ingredients counts
		target      amount
		want        string
	}{
		{counts{"red_cloth": 2}, amount{"quilt", 1}, ""},
		{counts{"red_cloth": 2, "blue_cloth": 2}, amount{"quilt", 2}, ""},
		{counts{"red_cloth": 2, "cane": 1, "paste": 1}, amount{"kite", 1}, ""},
		{counts{"red_cloth": 1}, amount{"quilt", 1}, "takes exactly 1x red_cloth, 1x tag:cloths"},
		{counts{"blue_cloth": 2}, amount{"quilt", 1}, "takes exactly"},
		{counts{"red_cloth": 2, "cane": 1}, amount{"kite", 1}, "takes exactly"},
		{counts{"bar": 1}, amount{"wire", 1}, "makes 4 at a time"},
		{counts{"red_cloth": 4}, amount{"quilt", 2}, "the inventory has 2"},
		{counts{"yeast": 1, "woad": 1}, amount{"yeast", 2}, "holds at most"},
	} {
		stock := counts{"red_cloth": 2, "blue_cloth": 2, "cane": 1, "paste": 1, "bar": 1, "woad": 1, "yeast": maxCount}
		before := stock.String()
		err := b.craft(stock, c.ingredients, c.target)
		if failed := c.want != ""; (err != nil) != failed || !strings.Contains(fmt.Sprint(err), c.want) || (stock.String() == before) != failed {
			t.Errorf("%v for %v gives %v and leaves %v, want %q", c.ingredients, c.target, err, stock, c.want)
		}
	}
}

func TestAWrongFileIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"type\": ,}":                                     ":2: not valid JSON",
		`{"result": "a", "ingredients": ["b"]}`:               "no type",
		shapeless("a", 0, `"b"`):                              "result must be",
		shapeless("a", 1, ``):                                 "takes nothing",
		shapeless("a", 1, `"b", {"fluid": "c"}`):              "ingredient 2 must be a name",
		shapeless("a", 1, `"b", []`):                          "ingredient 2 is an empty list",
		shapeless("a", 1, `{"item": "b", "count": -1}`):       "whole count",
		shapeless("a", 1, `["b", {"item": "c", "count": 2}]`): "different counts",
		shapeless("a", 1, `["b", "#gems"]`):                   "list them in env.options.tags.gems",
		strings.Replace(shapedKite, `"F"]`, `"FG"]`, 1):       `the pattern has "G"`,
		strings.Replace(shapedKite, `, "F"]`, `]`, 1):         "that the pattern lacks",
	} {
		dir := folder(t, map[string]string{"wrong.json": text})
		_, err := Open(t.Context(), envs.Options{Dir: dir, Settings: []byte(`{"recipes": "."}`)})
		if message := fmt.Sprint(err); !strings.Contains(message, want) || !strings.Contains(message, filepath.Join(dir, "wrong.json")) {
			t.Errorf("%s gives %v, want %s", text, err, want)
		}
	}
}

func TestEveryUnknownTagIsNamedOnce(t *testing.T) {
	dir := folder(t, map[string]string{"a.json": shapeless("a", 1, `"#gems", "#ores"`), "b.json": shapeless("b", 1, `"#gems"`)})
	_, err := Open(t.Context(), envs.Options{Dir: dir, Settings: []byte(`{"recipes": "."}`)})
	for _, key := range []string{"env.options.tags.gems", "env.options.tags.ores"} {
		if strings.Count(fmt.Sprint(err), key) != 1 {
			t.Errorf("got %v, want %s once", err, key)
		}
	}
}

func TestAChainThatNeedsTooMuchIsRefused(t *testing.T) {
	files := map[string]string{}
	for i := range 12 {
		files[fmt.Sprint(i, ".json")] = shapeless(fmt.Sprint("i", i+1), 1, fmt.Sprintf(`{"item": "i%d", "count": 10000}`, i))
	}
	_, _, err := open(t, folder(t, files), `{"recipes": ".", "train_difficulties": ["extreme"]}`).Tasks(t.Context())
	if !strings.Contains(fmt.Sprint(err), "takes more than") {
		t.Errorf("got %v", err)
	}
}

// FuzzRecipes reads a list of recipes, and checks that every item has a plan that works.
func FuzzRecipes(f *testing.F) {
	f.Add("[" + shapeless("a", 3, `"b"`) + "," + shapeless("b", 1, `"a", ["c", "#as"]`) + "," + shapeless("c", 2, `"c", "b"`) + "]")
	f.Add("[" + shapedKite + "," + shapeless("red_cloth", 1, `"rod", "glue"`) + "]")
	f.Fuzz(func(t *testing.T, text string) {
		var files []map[string]any
		_ = json.Unmarshal([]byte(text), &files)
		var recipes []*recipe
		for _, fields := range files {
			if r, err := parseRecipe(bare(fmt.Sprint(fields["type"])), fields); err == nil {
				recipes = append(recipes, r)
			}
		}
		if (tags{}).resolve(recipes, io.Discard) != nil {
			return
		}
		b := newBook(recipes)
		for _, r := range recipes {
			steps, stock, ok := b.plan(counts{r.result: 2})
			for _, step := range steps {
				must(t, b.craft(stock, step.Ingredients, amount{step.Target.item, step.Made}))
			}
			if !b.has(r.result) || ok && stock[r.result] < 2 {
				t.Errorf("the plan for %s ends with %v", r.result, stock)
			}
		}
	})
}
