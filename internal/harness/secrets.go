package harness

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"lockstep/internal/project"
)

// shortestSecret keeps values like "false" from being blanked in messages.
const shortestSecret = 8

var (
	secretName = regexp.MustCompile(`API_KEY|SECRET|TOKEN|PROJECT_ID|KERNEL|OPENAI|GEMINI|HF_`)
	// credentialName leaves out settings like TOKENIZER, MAX_TOKENS, KEYWORDS and KEY_FILE.
	credentialName = regexp.MustCompile(`(?i)(KEY|API_?KEYS|SECRET|TOKEN|PASSWORD|PASSWD)(_?\d+)?$`)
	// A word or a model's tag, as in SORT_KEY=timestamp or EOS_TOKEN=<|im_end|>, occurs in results by right.
	ordinaryText = regexp.MustCompile(`^([A-Za-z][a-z_]{0,14}|<.*>)$`)
	// A value is in double quotes, in single quotes or bare, and may have a comment after a space.
	assignment = regexp.MustCompile(`^(?:export\s+)?([\w.-]+)\s*=(?:\s*"(.*?)"|\s*'(.*?)'|(.*?))(?:\s+#.*)?$`)
)

// secrets are the project's .env, overlaid by the environment variables that it also sets or whose names
// look like a secret's.
type secrets struct {
	values    map[string]string
	inErrors  *strings.Replacer
	inResults *strings.Replacer // blanks credentials only, since the model learns from what it reads
}

func (o *opening) readSecrets() {
	s := &o.secrets
	s.values = map[string]string{}
	if o.offersTools() {
		s.readFile(filepath.Join(o.project.Dir, ".env"), &o.problems)
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if _, listed := s.values[name]; listed || secretName.MatchString(name) {
			s.values[name] = value
		}
	}
	var all, credentials []string
	for name, value := range s.values {
		if len(value) < shortestSecret || isFolder(value) {
			continue
		}
		all = append(all, value)
		if credentialName.MatchString(name) && !ordinaryText.MatchString(value) {
			credentials = append(credentials, value)
		}
	}
	s.inErrors, s.inResults = newBlanker(all), newBlanker(credentials)
}

// newBlanker also finds the values inside JSON strings. It tries the longest first, which may hold another.
func newBlanker(values []string) *strings.Replacer {
	slices.SortFunc(values, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	var pairs []string
	for _, value := range values {
		quoted := quote(value)
		pairs = append(pairs, value, "[secret]", string(quoted[1:len(quoted)-1]), "[secret]")
	}
	return strings.NewReplacer(pairs...)
}

// isFolder spots settings like HF_HOME, whose blanking would garble the paths in messages.
func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (s *secrets) readFile(path string, problems *project.Problems) {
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
	for line, err := range project.Lines(file, path) {
		if err != nil {
			problems.Add("", err)
			continue
		}
		switch match := assignment.FindStringSubmatch(string(line.Text)); {
		case match != nil:
			s.values[match[1]] = match[2] + match[3] + strings.TrimSpace(match[4])
		case line.Text[0] != '#': // the line is not quoted, since it may be a secret
			problems.Add(fmt.Sprintf("%s:%d", path, line.Number), errors.New("expected KEY=value on one line, or a comment"))
		}
	}
}

// lookup returns "" for a name that is neither a secret nor in the environment.
func (s *secrets) lookup(name string) string { return cmp.Or(s.values[name], os.Getenv(name)) }

func (s *secrets) redact(err error) error {
	if err == nil {
		return nil
	}
	return reworded{s.inErrors.Replace(err.Error()), err}
}
