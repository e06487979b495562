package secret

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// credentialName leaves out settings like TOKENIZER, MAX_TOKENS, KEYWORDS and KEY_FILE.
	credentialName = regexp.MustCompile(`(?i)(KEY|API_?KEYS|SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIALS|(^|_)(PASS|PAT|AUTH|SIG))(_?\d+)?$`)
	// A word or a model's tag, as in SORT_KEY=timestamp or EOS_TOKEN=<|im_end|>, occurs in results by right.
	ordinaryText = regexp.MustCompile(`^([A-Za-z][a-z_]{0,14}|<.*>)$`)
	longWord     = regexp.MustCompile(`[A-Za-z0-9]{12,}`)
)

// Set gathers secrets. Some of them are credentials, which open something and so occur nowhere by right.
// The zero value is empty.
type Set struct{ all, credentials []string }

// AddEnvironment adds what looks like a credential among NAME=value pairs, as os.Environ lists them.
func (s *Set) AddEnvironment(variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if credentialName.MatchString(name) {
			s.Add(name, value)
		}
		for _, word := range strings.Fields(value) { // pip takes a list of indexes
			s.addNamedParts(word)
		}
	}
}

// Add adds a value that is a secret whatever it looks like. Its name tells whether it is a credential.
func (s *Set) Add(name, value string) {
	s.add(value, credentialName.MatchString(name))
	s.AddURL(value)
}

// AddURL adds an address's password, and the parts of its path and query that are named or look like a key.
func (s *Set) AddURL(address string) {
	parsed := s.addNamedParts(address)
	if parsed == nil {
		return
	}
	parts := strings.Split(parsed.Path, "/")
	for _, values := range parsed.Query() {
		parts = append(parts, values...)
	}
	for _, part := range parts {
		if slices.ContainsFunc(longWord.FindAllString(part, -1), looksRandom) {
			s.add(part, true)
		}
	}
}

func looksRandom(word string) bool {
	const digits, longerThanWords = "0123456789", 24
	return strings.ContainsAny(word, digits) && strings.Trim(word, digits) != "" || len(word) >= longerThanWords
}

// addNamedParts returns nil for what is not a URL.
func (s *Set) addNamedParts(address string) *url.URL {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return nil
	}
	password, _ := parsed.User.Password()
	if password == "" { // a token often stands where the user's name would
		password = parsed.User.Username()
	}
	s.add(password, true)
	for name, values := range parsed.Query() {
		if credentialName.MatchString(name) {
			s.add(values[0], true)
		}
	}
	return parsed
}

func (s *Set) add(value string, credential bool) {
	if len(value) < shortest || isPath(value) {
		return
	}
	s.all = append(s.all, value)
	if credential && !ordinaryText.MatchString(value) {
		s.credentials = append(s.credentials, value)
	}
}

// isPath spots settings like HF_HOME and SSH_KEY, whose blanking would garble the paths in messages.
func isPath(value string) bool {
	info, err := os.Stat(value)
	return err == nil && (info.IsDir() || filepath.IsAbs(value))
}

// ForForeignText is for what other programs print and raise. It blanks every secret.
func (s *Set) ForForeignText() *Blanker { return newBlanker(s.all, s.credentials) }

// ForData is for text whose other words matter, such as what a model reads. It blanks whole credentials.
func (s *Set) ForData() *Blanker { return newBlanker(s.credentials, nil) }
