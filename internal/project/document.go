package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	maxConfigBytes = 1 << 20
	maxEvals       = 100
)

// readSettings flattens the configuration file and the overrides into dotted keys.
func readSettings(dir string, o Options, problems *Problems) (*settings, error) {
	path, err := findConfig(dir, o.ConfigFile)
	if err != nil {
		return nil, err
	}
	root, err := parseConfig(path)
	if err != nil {
		return nil, err
	}
	s := &settings{file: path, entries: map[string]entry{}, known: map[string]bool{}, problems: problems}
	s.addMapping("", root, false, map[*yaml.Node]bool{})
	for _, override := range o.Overrides {
		if err := s.override(override); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func findConfig(dir, chosen string) (string, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return "", fmt.Errorf("%s is a file: name the project's folder, and any other configuration with --config", dir)
	}
	candidates := []string{chosen, inProject(dir, chosen)}
	if chosen == "" {
		candidates = []string{inProject(dir, "config.yml"), inProject(dir, "config.yaml"), inProject(dir, "config.json")}
	}
	for _, path := range candidates {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, nil
		}
	}
	if chosen != "" {
		return "", fmt.Errorf("--config %s does not exist, in the working directory or in the project", chosen)
	}
	return "", fmt.Errorf("%s does not exist: name a project's folder, or make one with `lockstep init`", candidates[0])
}

// parseConfig returns the file's top-level mapping. JSON is read as the YAML that it is.
func parseConfig(path string) (*yaml.Node, error) {
	text, err := readConfigText(path)
	if err != nil {
		return nil, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var root *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("%s is empty: it needs dataset_type, data, model and trainer", path)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(path, text, err)
		}
		switch content := document.Content[0]; {
		case isNull(content):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second YAML document starts here: keep one", path, document.Line)
		case content.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("%s:%d: expected lines like `key: value`", path, content.Line)
		default:
			root = content
		}
	}
}

var surrogatePair = regexp.MustCompile(`(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

func readConfigText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	decoded, err := asUTF8(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	text, err := io.ReadAll(io.LimitReader(decoded, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB for a configuration", path, maxConfigBytes>>20)
	}
	if i := slices.IndexFunc(bytes.Split(text, []byte("\n")), func(l []byte) bool { return !utf8.Valid(l) }); i >= 0 {
		return nil, fmt.Errorf("%s:%d: the text is not UTF-8: save the file as UTF-8", path, i+1)
	}
	text = bytes.TrimPrefix(text, []byte(byteOrderMark))
	if filepath.Ext(path) == ".json" {
		text = jsonAsYAML(text)
	}
	return text, nil
}

// jsonAsYAML rewrites the escapes that JSON has and the YAML parser lacks.
func jsonAsYAML(text []byte) []byte {
	text = []byte(strings.NewReplacer(`\\`, `\x5c`, `\/`, "/").Replace(string(text)))
	return surrogatePair.ReplaceAllFunc(text, func(pair []byte) []byte {
		var character string
		if err := json.Unmarshal([]byte(`"`+string(pair)+`"`), &character); err != nil {
			return pair
		}
		return []byte(character)
	})
}

var (
	yamlErrorLine = regexp.MustCompile(`^yaml: line (\d+): `)
	misplaced     = regexp.MustCompile(`did not find expected (key|'-' indicator)`)
	tabIndent     = regexp.MustCompile(`(?m)^ *\t\s*[^\s#]`)
)

func syntaxError(path string, text []byte, err error) error {
	if tab := tabIndent.FindIndex(text); tab != nil && filepath.Ext(path) != ".json" {
		line := 1 + bytes.Count(text[:tab[0]], []byte("\n"))
		return fmt.Errorf("%s:%d: the line is indented with a tab: YAML needs spaces", path, line)
	}
	if before, _, found := bytes.Cut(text, []byte(":\u00a0")); found {
		line := 1 + bytes.Count(before, []byte("\n"))
		return fmt.Errorf("%s:%d: a non-breaking space follows the colon: type an ordinary one", path, line)
	}
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")) {
		return fmt.Errorf("%s:1: the file starts with Markdown's ```: remove that line and the one that closes it", path)
	}
	if misplaced.MatchString(err.Error()) && filepath.Ext(path) != ".json" {
		return fmt.Errorf("%s:%d: the line does not fit the ones above: check its indentation and its quotes", path, misplacedLine(text))
	}
	if match := yamlErrorLine.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Errorf("%s:%s: not valid YAML here or just above: %s", path, match[1], strings.TrimPrefix(err.Error(), match[0]))
	}
	return fmt.Errorf("%s: %w", path, err)
}

// misplacedLine returns the first line that does not fit its block. The parser names the block's start instead.
func misplacedLine(text []byte) int {
	lines := bytes.SplitAfter(text, []byte("\n"))
	return sort.Search(len(lines), func(count int) bool {
		err := yaml.Unmarshal(bytes.Join(lines[:count], nil), new(yaml.Node))
		return err != nil && misplaced.MatchString(err.Error())
	})
}

// addMapping adds the keys of one mapping. Keys merged in with << yield to those already present.
// Only sections are entered and each mapping is merged once, so aliases cannot multiply the work.
func (s *settings) addMapping(prefix string, mapping *yaml.Node, merged bool, visited map[*yaml.Node]bool) {
	if visited[mapping] {
		return
	}
	visited[mapping] = true
	var merges []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value := resolve(pair[0]), resolve(pair[1])
		switch {
		case name.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merges = append(merges, value.Content...)
		case name.Tag == "!!merge":
			merges = append(merges, value)
		case prefix == "" && strings.HasPrefix(name.Value, "x-"): // a place to define anchors
		default:
			s.addKey(prefix+name.Value, entry{node: value, position: s.at(pair[0])}, merged)
		}
	}
	for _, merge := range merges {
		if resolve(merge).Kind != yaml.MappingNode {
			s.problems.Add(s.at(merge), errors.New("<< needs a mapping or a list of mappings"))
			continue
		}
		s.addMapping(prefix, resolve(merge), true, visited)
	}
}

func (s *settings) addKey(key string, e entry, merged bool) {
	if first, exists := s.entries[key]; exists {
		if !merged {
			s.problems.Add(e.position, fmt.Errorf("%q is already set at %s: keep one", key, first.position))
		}
		return
	}
	s.set(key, e)
	switch {
	case slices.Contains(sections(), key) && e.node.Kind == yaml.MappingNode:
		s.addMapping(key+".", e.node, false, map[*yaml.Node]bool{})
	case key == "evals" && len(e.node.Content) > maxEvals:
		s.fail(key, "has more than the limit of %d entries", maxEvals)
	case key == "evals" && e.node.Kind == yaml.SequenceNode:
		for i, item := range e.node.Content {
			s.set(evalKey(i), entry{node: resolve(item), position: s.at(item)})
			if resolve(item).Kind == yaml.MappingNode {
				s.addMapping(evalKey(i)+".", resolve(item), false, map[*yaml.Node]bool{})
			}
		}
	}
}

var evalEntry = regexp.MustCompile(`^evals\.\d+$`)

func (s *settings) override(text string) error {
	key, value, found := strings.Cut(text, "=")
	key = strings.NewReplacer("[", ".", "]", "").Replace(strings.TrimSpace(key)) // evals[0].step
	if !found || key == "" {
		return fmt.Errorf("%q: %w", text, ErrUsage)
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.TrimSpace(value)}
	holdsKeys := key == "evals" || evalEntry.MatchString(key) || slices.Contains(sections(), key)
	switch word := strings.ToLower(node.Value); {
	case word == "" || word == "null", holdsKeys && (word == "none" || word == "[]"):
		node.Tag = "!!null"
	}
	if holdsKeys && isNull(node) {
		inside := func(other string) bool { return strings.HasPrefix(other, key+".") }
		s.order = slices.DeleteFunc(s.order, inside)
		maps.DeleteFunc(s.entries, func(other string, _ entry) bool { return inside(other) })
	}
	s.set(key, entry{node: node, position: "command line"})
	return nil
}

func (s *settings) set(key string, e entry) {
	if _, exists := s.entries[key]; !exists {
		s.order = append(s.order, key)
	}
	s.entries[key] = e
}

func (s *settings) at(node *yaml.Node) string {
	return fmt.Sprintf("%s:%d", s.file, node.Line)
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}
