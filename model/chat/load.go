package chat

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/model/tokenizer"
)

// The names that Transformers picks from when a model has several templates.
const (
	defaultTemplate = "default"
	toolTemplate    = "tool_use"
)

// maxTemplateFileBytes leaves room for UTF-16.
const maxTemplateFileBytes = 4 * maxTemplateBytes

// Load reads the tokenizer, chat template and stop tokens in a model folder. If the template is missing or
// faulty, only the methods that need it fail, and Check says why.
func Load(dir string) (*Format, error) {
	t, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	sources, err := readTemplates(dir)
	if err != nil {
		return nil, err
	}
	f := &Format{tokenizer: t, seam: rand.Text()}
	if f.harmony = f.findHarmony(sources[defaultTemplate].text); f.harmony != nil {
		f.standard = &renderer{toolsets: toolsetCache{harmony: true}} // which serves only to hold the tools
		f.withTools = f.standard
	} else {
		f.compileTemplates(dir, sources)
	}
	if f.stopTokens, err = f.readStopTokens(dir); err != nil {
		return nil, err
	}
	if f.harmony != nil {
		f.harmony.stopAt(f.stopTokens)
		f.stopTokens = f.harmony.stopTokens
	}
	return f, nil
}

func (f *Format) compileTemplates(dir string, sources map[string]templateSource) {
	f.standard = &renderer{err: fmt.Errorf("%s has no default chat template, which conversations and tools need:"+
		" use an instruction-tuned model, or put a template in chat_template.jinja there", dir)}
	if source, ok := sources[defaultTemplate]; ok {
		f.standard = newRenderer(source.path, source.text, f.tokenizer.NamedTokens())
	}
	f.withTools = f.standard
	if source, ok := sources[toolTemplate]; ok {
		f.withTools = newRenderer(source.path, source.text, f.tokenizer.NamedTokens())
	}
	f.standard.toolsets.plain, f.withTools.toolsets.plain = f.plainValue, f.plainValue
}

type templateSource struct{ path, text string }

// readTemplates returns the templates, by name, of the first place that has any.
func readTemplates(dir string) (map[string]templateSource, error) {
	sources, err := readJinjaFiles(dir)
	for _, name := range []string{"tokenizer_config.json", "chat_template.json"} {
		if err == nil && len(sources) == 0 {
			sources, err = readEmbeddedTemplates(filepath.Join(dir, name))
		}
	}
	return sources, err
}

func readJinjaFiles(dir string) (map[string]templateSource, error) {
	sources := map[string]templateSource{}
	for name, path := range map[string]string{
		defaultTemplate: filepath.Join(dir, "chat_template.jinja"),
		toolTemplate:    filepath.Join(dir, "additional_chat_templates", toolTemplate+".jinja"),
	} {
		text, err := jsonfile.ReadText(path, maxTemplateFileBytes)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		sources[name] = templateSource{path, string(text)}
	}
	return sources, nil
}

func readEmbeddedTemplates(path string) (map[string]templateSource, error) {
	var file struct {
		Template json.RawMessage `json:"chat_template"`
	}
	if err := readOptional(path, &file); err != nil || file.Template == nil {
		return nil, err
	}
	sources := map[string]templateSource{}
	var single string
	var list []struct{ Name, Template string }
	switch {
	case json.Unmarshal(file.Template, &list) == nil:
		for _, entry := range list {
			sources[entry.Name] = templateSource{path, entry.Template}
		}
	case json.Unmarshal(file.Template, &single) != nil:
		return nil, fmt.Errorf(`%s: chat_template must be a string or a list of {"name", "template"}`, path)
	case single != "":
		sources[defaultTemplate] = templateSource{path, single}
	}
	return sources, nil
}

func (f *Format) readStopTokens(dir string) ([]int32, error) {
	found := slices.Concat(f.endOfTurn(f.standard), f.endOfTurn(f.withTools))
	if eos := f.tokenizer.Encode(f.tokenizer.NamedTokens()["eos_token"]); len(eos) == 1 {
		found = append(found, eos...)
	}
	for _, name := range []string{"generation_config.json", "config.json"} {
		ids, err := readEndIDs(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		found = append(found, ids...)
	}
	found = append(found, f.controlToken(endOfMessage)...)
	var tokens []int32
	for _, token := range found {
		if token >= 0 && !slices.Contains(tokens, token) {
			tokens = append(tokens, token)
		}
	}
	return tokens, nil
}

// endOfTurn returns the control token that a template writes after a reply, or nothing.
func (f *Format) endOfTurn(r *renderer) []int32 {
	tokens := f.tokenizer.Encode(strings.TrimSpace(r.afterReply))
	if len(tokens) == 0 || !f.tokenizer.IsControl(tokens[0]) {
		return nil
	}
	return tokens[:1]
}

func readEndIDs(path string) ([]int32, error) {
	var file struct {
		IDs json.RawMessage `json:"eos_token_id"`
	}
	if err := readOptional(path, &file); err != nil || file.IDs == nil {
		return nil, err
	}
	var list []int32
	if json.Unmarshal(file.IDs, &list) == nil {
		return list, nil
	}
	var single int32
	if json.Unmarshal(file.IDs, &single) != nil {
		return nil, fmt.Errorf("%s: eos_token_id must be a token id or a list of them", path)
	}
	return []int32{single}, nil
}

func readOptional(path string, target any) error {
	if err := jsonfile.Read(path, target); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
