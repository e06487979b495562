package project

import (
	"io"
	"os"
	"path/filepath"
	"regexp"

	"lockstep/internal/datafile"
)

// findTools chooses between tools.py and env.py, its name in older projects. An env.py is taken only
// if it looks like one of those, since any Python project may have a file of that name.
func (p *Project) findTools() {
	if p.Config.DatasetType == Midtrain || p.Config.Env.Name != "" {
		return
	}
	current, older := filepath.Join(p.Dir, "tools.py"), filepath.Join(p.Dir, "env.py")
	if _, err := os.Stat(current); err == nil {
		p.ToolsFile = "tools.py"
	}
	switch {
	case !mayDefineTools(older):
	case p.ToolsFile != "" && mayDefineTools(current):
		p.notice("%s is not read, because %s takes its place: move any tools that you need there", older, current)
	default:
		p.ToolsFile = "env.py"
	}
}

var toolMention = regexp.MustCompile(`(?m)^\s*@(\w+\.)*tool\b|\b(from|import)\s+rnow\b`)

func mayDefineTools(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return !os.IsNotExist(err) // whoever loads it says why it cannot be read
	}
	defer func() { _ = file.Close() }()
	text, err := datafile.AsUTF8(file)
	if err != nil {
		return false
	}
	source, err := io.ReadAll(text)
	return err == nil && toolMention.Match(source)
}
