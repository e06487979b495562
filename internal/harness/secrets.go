package harness

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"lockstep/internal/credentials"
	"lockstep/internal/datafile"
	"lockstep/internal/hub"
	"lockstep/internal/project"
	"lockstep/internal/secret"
)

var (
	secretName    = regexp.MustCompile(`API_KEY|SECRET|TOKEN|PROJECT_ID|KERNEL|OPENAI|GEMINI|HF_`)
	variableInURL = regexp.MustCompile(`\$\{(\w+)\}`)
	// A value is in double quotes, in single quotes or bare, and may have a comment after a space.
	assignment = regexp.MustCompile(`^(?:export\s+)?([\w.-]+)\s*=(?:\s*"(.*?)"|\s*'(.*?)'|(.*?))(?:\s+#.*)?$`)
)

// Secrets are the project's .env, overlaid by the environment variables that it also sets or whose names
// look like a secret's.
type Secrets struct {
	Values    map[string]string
	InErrors  *secret.Blanker // and in what is printed
	inResults *secret.Blanker // blanks credentials only, since the model learns from what it reads
}

// ReadSecrets is for other users of a project's code. The secrets come back beside an error too.
func ReadSecrets(dir string) (*Secrets, error) {
	var problems project.Problems
	s := gatherSecrets(filepath.Join(dir, ".env"), nil, &problems)
	return s, problems.Err()
}

func (o *opening) readSecrets() {
	file := ""
	if o.offersTools() {
		file = o.path(".env")
	}
	o.secrets = gatherSecrets(file, o.project.Config.Rollout.MCP, &o.problems)
}

func gatherSecrets(file string, addresses []string, problems *project.Problems) *Secrets {
	s := &Secrets{Values: map[string]string{}}
	if file != "" {
		s.readFile(file, problems)
	}
	var hidden secret.Set
	for name, value := range s.Values { // also those that the environment replaces: code may read the file itself
		hidden.Add(name, value)
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if _, listed := s.Values[name]; listed || secretName.MatchString(name) {
			s.Values[name] = value
			hidden.Add(name, value)
		}
	}
	hidden.AddEnvironment(os.Environ()) // workers inherit all of it
	hidden.Add("HF_TOKEN", hub.Token())
	credentials.Hide(&hidden)
	for _, written := range addresses {
		s.hideAddress(&hidden, written)
	}
	s.InErrors, s.inResults = hidden.ForForeignText(), hidden.ForData()
	return s
}

// hideAddress adds the keys of an entry of rollout.mcp_url, which its server may repeat.
func (s *Secrets) hideAddress(hidden *secret.Set, written string) {
	address := variableInURL.ReplaceAllStringFunc(written, func(match string) string {
		name := match[len("${") : len(match)-len("}")]
		hidden.Add(name, s.lookup(name))
		return s.lookup(name)
	})
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	hidden.AddURL(address)
}

// InJSON blanks the credentials in the strings of valid JSON.
func (s *Secrets) InJSON(value json.RawMessage) json.RawMessage {
	return stringOrSeparator.ReplaceAllFunc(value, func(token []byte) []byte {
		var text string
		if json.Unmarshal(token, &text) != nil || s.inResults.Blank(text) == text {
			return token
		}
		return quote(s.inResults.Blank(text))
	})
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (s *Secrets) readFile(path string, problems *project.Problems) {
	if isFolder(path) { // some people give that name to a virtual environment
		return
	}
	file, err := os.Open(path)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			problems.Add("", err)
		}
		return
	}
	defer func() { _ = file.Close() }()
	for line, err := range datafile.Lines(file, path) {
		if err != nil {
			problems.Add("", err)
			continue
		}
		switch match := assignment.FindStringSubmatch(string(line.Text)); {
		case match != nil:
			s.Values[match[1]] = match[2] + match[3] + strings.TrimSpace(match[4])
		case line.Text[0] != '#': // the line is not quoted, since it may be a secret
			problems.Add(fmt.Sprintf("%s:%d", path, line.Number), errors.New("expected KEY=value on one line, or a comment"))
		}
	}
}

// lookup returns "" for a name that is neither a secret nor in the environment.
func (s *Secrets) lookup(name string) string { return cmp.Or(s.Values[name], os.Getenv(name)) }

// Redact blanks the secrets in an error, which may be nil.
func (s *Secrets) Redact(err error) error {
	if err == nil {
		return nil
	}
	return reworded{s.InErrors.Blank(err.Error()), err}
}
