package codegrep

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

var (
	packages = strings.Fields("api core jobs store")
	modules  = strings.Fields("actions checks handlers helpers rules service")
	verbs    = strings.Fields("approve archive cancel export import merge refund renew")
	nouns    = strings.Fields("account booking coupon invoice licence order parcel report ticket")
	states   = strings.Fields("closed expired frozen hidden locked overdue")
)

// generated is a small Python repository that is held in memory, with changes to it.
type generated struct {
	tree    *tree
	changes []change
}

// generate deals functions out to files at random, so that no path tells what is in it. Each function gives three
// changes: to its limit (one file), to its error (those that share the text), or to its name (its
// own file and its callers').
func generate(seed uint64) *generated {
	random := rand.New(rand.NewPCG(seed, 0))
	var paths []string
	for _, folder := range packages {
		for _, module := range modules {
			paths = append(paths, "shop/"+folder+"/"+module+".py")
		}
	}
	var functions []*function
	for _, verb := range verbs {
		for _, noun := range nouns {
			failure := fmt.Sprintf("the %s is %s", noun, states[random.IntN(len(states))])
			functions = append(functions, &function{name: verb + "_" + noun, noun: noun, failure: failure, limit: 2 + random.IntN(90)})
		}
	}
	random.Shuffle(len(functions), func(i, j int) { functions[i], functions[j] = functions[j], functions[i] })
	for i, f := range functions {
		f.path = paths[i%len(paths)]
		// Calls go to earlier files, so that imports have no cycle.
		if earlier := i % len(paths); earlier > 0 {
			f.callee = functions[random.IntN(earlier)+len(paths)*random.IntN(len(functions)/len(paths))]
		}
	}
	g := &generated{tree: treeOf(sources(functions))}
	for _, f := range functions {
		g.changes = append(g.changes, f.changes(functions)...)
	}
	// Functions that share an error would each ask for the same change.
	seen := map[string]bool{}
	g.changes = slices.DeleteFunc(g.changes, func(c change) (repeated bool) {
		repeated, seen[c.Description] = seen[c.Description], true
		return repeated
	})
	random.Shuffle(len(g.changes), func(i, j int) { g.changes[i], g.changes[j] = g.changes[j], g.changes[i] })
	for i := range g.changes {
		g.changes[i].ID = fmt.Sprintf("codegrep.generated.%d", i)
	}
	return g
}

type function struct {
	name, noun, failure, path string
	limit                     int
	callee                    *function
}

func (f *function) constant() string { return strings.ToUpper(f.name) + "_LIMIT" }

func (f *function) changes(all []*function) []change {
	filesOf := func(touched func(*function) bool) []string {
		var files []string
		for _, other := range all {
			if touched(other) {
				files = append(files, other.path)
			}
		}
		return distinct(files)
	}
	return []change{
		{Description: fmt.Sprintf("Raise `%s` from %d to %d.", f.constant(), f.limit, 2*f.limit), Files: []string{f.path}},
		{
			Description: fmt.Sprintf("Add the id to the error `%s`, wherever it is raised.", f.failure),
			Files:       filesOf(func(other *function) bool { return other.failure == f.failure }),
		},
		{
			Description: fmt.Sprintf("Rename the function `%s` to `try_%[1]s`, also where it is used.", f.name),
			Files:       filesOf(func(other *function) bool { return other == f || other.callee == f }),
		},
	}
}

// sources writes the files. An importer reads its callee's limit, which a change to that limit does not touch.
func sources(functions []*function) map[string]string {
	imports, bodies := map[string]string{}, map[string]string{}
	for _, f := range functions {
		result := fmt.Sprintf("%s.items[:%s]", f.noun, f.constant())
		if c := f.callee; c != nil {
			module := strings.ReplaceAll(strings.TrimSuffix(c.path, ".py"), "/", ".")
			imports[f.path] += fmt.Sprintf("from %s import %s, %s\n", module, c.constant(), c.name)
			result += fmt.Sprintf(" + %s(%s.%s)[:%s]", c.name, f.noun, c.noun, c.constant())
		}
		state := f.failure[strings.LastIndexByte(f.failure, ' ')+1:]
		bodies[f.path] += fmt.Sprintf("\n%s = %d\n\n\ndef %s(%s):\n    if %[4]s.%s:\n        raise ValueError(%q)\n    return %s\n\n",
			f.constant(), f.limit, f.name, f.noun, state, f.failure, result)
	}
	for path, body := range bodies {
		bodies[path] = strings.TrimSpace(imports[path]+body) + "\n"
	}
	return bodies
}

func treeOf(sources map[string]string) *tree {
	t := &tree{contents: func(_ context.Context, files []file) ([][]byte, error) {
		contents := make([][]byte, len(files))
		for i, f := range files {
			contents[i] = []byte(sources[f.path])
		}
		return contents, nil
	}}
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		t.files = append(t.files, file{path: path, size: len(sources[path])})
	}
	return t
}
