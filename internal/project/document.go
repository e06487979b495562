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
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"lockstep/internal/datafile"
)

// readSettings flattens the configuration file and the overrides into dotted keys.
func readSettings(dir string, o Options, problems *Problems) (*settings, error) {
	path, err := findConfig(dir, o.ConfigFile)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return parseSettings(path, file, o.Overrides, problems)
}

func parseSettings(path string, file io.Reader, overrides []string, problems *Problems) (*settings, error) {
	root, err := parseConfig(path, file)
	if err != nil {
		return nil, err
	}
	s := newSettings(path, root, dialectOf(newSettings(path, root, nil, new(Problems))), problems)
	for i, override := range overrides {
		if err := s.override(override, i+1); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func newSettings(path string, root *yaml.Node, d *dialect, problems *Problems) *settings {
	s := &settings{
		file: path, entries: map[string]entry{}, known: map[string]bool{}, problems: problems,
		sections: sections(), dialect: d, names: map[string]string{},
	}
	if d != nil {
		s.sections = append(s.sections, d.sections()...)
	}
	s.addMapping("", root, false)
	return s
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
func parseConfig(path string, file io.Reader) (*yaml.Node, error) {
	text, err := readConfigText(path, file)
	if err != nil {
		return nil, err
	}
	documents, err := parseDocuments(jsonAsYAML(path, text))
	switch {
	case err != nil:
		return nil, syntaxError(path, text, err)
	case len(documents) == 0:
		return nil, fmt.Errorf("%s is empty: it needs dataset_type, data, model and trainer", path)
	case len(documents) > 1:
		return nil, fmt.Errorf("%s:%d: a second YAML document starts here: remove the ---, or keep one", path, documents[1].Line)
	}
	root := documents[0].Content[0]
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("%s:%d: expected lines like `key: value`", path, root.Line)
	}
	var e expansion
	if err := e.walk(root, 0, false); err != nil {
		return nil, fmt.Errorf("%s:%d: %w", path, e.line, err)
	}
	return root, nil
}

// parseDocuments returns the first two documents that are not empty.
func parseDocuments(text []byte) ([]*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var documents []*yaml.Node
	for len(documents) < 2 {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if !isNull(document.Content[0]) {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

var (
	// The parser takes a tab for indentation even where nothing is indented.
	tabbedBlank = regexp.MustCompile(`(?m)^ *\t[ \t]*(#|$)`)
	oddIndent   = regexp.MustCompile(`^ *[\x{a0}\x{2002}\x{2003}\x{3000}]\p{Zs}*[\w.-]+:`)
)

// readConfigText returns UTF-8 whose lines end with LF.
func readConfigText(path string, file io.Reader) ([]byte, error) {
	decoded, err := datafile.AsUTF8(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	text, err := io.ReadAll(io.LimitReader(decoded, maxConfigBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB for a configuration: is it the right file?", path, maxConfigBytes>>10)
	}
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "").Replace(string(text)))
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("%s:%d: the text is not UTF-8: save the file as UTF-8", path, i+1)
		}
		if oddIndent.Match(line) {
			return nil, fmt.Errorf("%s:%d: the line is indented with non-breaking or wide spaces: type ordinary ones", path, i+1)
		}
	}
	return tabbedBlank.ReplaceAll(text, []byte("$1")), nil
}

func isJSON(path string) bool { return filepath.Ext(path) == ".json" }

var surrogatePair = regexp.MustCompile(`(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

// jsonAsYAML rewrites the escapes that JSON has and the YAML parser lacks.
func jsonAsYAML(path string, text []byte) []byte {
	if !isJSON(path) {
		return text
	}
	text = []byte(strings.NewReplacer(`\\`, `\x5c`, `\/`, "/").Replace(string(text)))
	return surrogatePair.ReplaceAllFunc(text, func(pair []byte) []byte {
		var character string
		if err := json.Unmarshal([]byte(`"`+string(pair)+`"`), &character); err != nil {
			return pair
		}
		return []byte(character)
	})
}

// addMapping adds the keys of one mapping. Keys merged in with << yield to those already present.
func (s *settings) addMapping(prefix string, mapping *yaml.Node, merged bool) {
	var merges []*yaml.Node
	written := map[string]*yaml.Node{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value := resolve(pair[0]), resolve(pair[1])
		if first := written[name.Value]; first != nil {
			s.repeat(prefix+name.Value, s.at(pair[0]), s.at(first))
			continue
		}
		written[name.Value] = pair[0]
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
		s.addMapping(prefix, resolve(merge), true)
	}
}

func (s *settings) repeat(key, position, first string) {
	fix := "keep one"
	if strings.HasSuffix(key, "<<") {
		fix = "merge several with <<: [*a, *b]"
	}
	s.problems.Add(position, fmt.Errorf("%.100q is already set at %s: %s", key, first, fix))
}

func (s *settings) addKey(key string, e entry, merged bool) {
	if first, exists := s.entries[key]; exists {
		if !merged {
			s.repeat(key, e.position, first.position)
		}
		return
	}
	s.set(key, e)
	switch {
	case s.isSection(key) && e.node.Kind == yaml.MappingNode:
		s.addMapping(key+".", e.node, false)
	case key == "evals" && e.node.Kind == yaml.SequenceNode && len(e.node.Content) > maxEvals:
		s.fail(key, "has more than the limit of %d entries", maxEvals)
	case key == "evals" && e.node.Kind == yaml.SequenceNode:
		for i, item := range e.node.Content {
			s.set(evalKey(i), entry{node: resolve(item), position: s.at(item)})
			if resolve(item).Kind == yaml.MappingNode {
				s.addMapping(evalKey(i)+".", resolve(item), false)
			}
		}
	}
}

// commandLine is the position of an override.
const commandLine = "command line"

var evalEntry = regexp.MustCompile(`^evals\.\d+$`)

func (s *settings) override(text string, turn int) error {
	key, value, found := strings.Cut(text, "=")
	key = strings.NewReplacer("[", ".", "]", "").Replace(strings.TrimSpace(key)) // evals[0].step
	key = strings.TrimLeft(key, "+")                                             // AReaL's mark for a key that the file lacks
	if !found || key == "" {
		if start, _, isURL := strings.Cut(text, "://"); isURL { // the rest may hold a key
			text = start + "://..."
		}
		return fmt.Errorf("%q: %w", withoutSecret(text), ErrUsage)
	}
	node := textNode(strings.TrimSpace(value))
	holdsKeys := key == "evals" || evalEntry.MatchString(key) || s.isSection(key)
	switch word := strings.ToLower(node.Value); {
	case word == "" || word == "null", holdsKeys && (word == "none" || word == "[]"):
		node.Tag = "!!null"
	}
	if holdsKeys && isNull(node) {
		inside := func(other string) bool { return strings.HasPrefix(other, key+".") }
		s.order = slices.DeleteFunc(s.order, inside)
		maps.DeleteFunc(s.entries, func(other string, _ entry) bool { return inside(other) })
	}
	s.set(key, entry{node: node, position: commandLine, turn: turn})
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
