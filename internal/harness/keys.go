package harness

import (
	"os"
	"regexp"

	"lockstep/internal/datafile"
	"lockstep/internal/mcp"
)

// These look at lines, not at syntax, and the code may never reach them. So they give notices only.
var (
	requiredName = regexp.MustCompile(`\b(environ|secrets)\[["'](\w+)["']\](\s*=[^=])?`)
	// Code that asks for a key and gives no default seldom works without it.
	wantedKey   = regexp.MustCompile(`\b(environ|secrets|os)\.get(?:env)?\(["'](\w*(?:_KEY|_TOKEN|_SECRET))["']\)()`)
	judgeCall   = regexp.MustCompile(`\bllm_judge\(`)
	keyOfItsOwn = regexp.MustCompile(`\bapi_key\s*=`)
)

// noteMissingSecrets names the secrets that a file reads and that nobody has set.
func (o *opening) noteMissingSecrets(path string) {
	lines := codeLines(path)
	settled := o.namesInRows()
	passesKey := false
	for _, line := range lines {
		passesKey = passesKey || keyOfItsOwn.Match(line.Text)
	}
	for _, line := range lines {
		text := string(line.Text)
		for _, match := range append(requiredName.FindAllStringSubmatch(text, -1), wantedKey.FindAllStringSubmatch(text, -1)...) {
			source, name, assigned := match[1], match[2], match[3] != ""
			value := o.secrets.lookup(name)
			if source == "secrets" {
				value = o.secrets.Values[name]
			}
			if !assigned && !settled[name] {
				o.noteSecret(path, line, "the code", name, value)
			}
			settled[name] = true
		}
		if judgeCall.MatchString(text) && !passesKey && o.secrets.lookup("LLM_JUDGE_API_KEY") == "" {
			o.noteSecret(path, line, "llm_judge", "OPENAI_API_KEY", o.secrets.lookup("OPENAI_API_KEY"))
			passesKey = true
		}
	}
}

func (o *opening) noteSecret(path string, line datafile.Line, reader, name, value string) {
	switch {
	case value == "":
		o.notice("%s:%d: %s reads %s, which is not set: put %[4]s=... in .env", path, line.Number, reader, name)
	case mcp.IsPlaceholder(value):
		o.notice("%s:%d: %s reads %s, which holds a placeholder: put the real value in .env", path, line.Number, reader, name)
	}
}

func (o *opening) namesInRows() map[string]bool {
	const mostNames = 10_000 // one that is left out costs at most a needless notice
	names := map[string]bool{}
	for row := range o.kinds {
		for name := range row.DockerEnv {
			if len(names) < mostNames {
				names[name] = true
			}
		}
	}
	return names
}

// codeLines leaves out comments, and what cannot be read: the outline reports that.
func codeLines(path string) []datafile.Line {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	var lines []datafile.Line
	for line, err := range datafile.Lines(file, path) {
		if err == nil && line.Text[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}
