package reward

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"lockstep/internal/project"
)

var (
	secretName = regexp.MustCompile(`API_KEY|SECRET|TOKEN|PROJECT_ID|KERNEL|OPENAI|GEMINI|HF_`)
	// A value is in double quotes, in single quotes or bare, and may have a comment after a space.
	assignment = regexp.MustCompile(`^(?:export\s+)?([\w.-]+)\s*=\s*(?:"(.*?)"|'(.*?)'|(.*?))(?:\s+#.*)?$`)
)

// readSecrets returns the project's .env, overlaid by the variables of environ that it also sets or
// whose names look like a secret's.
func readSecrets(dir string, environ []string) (map[string]string, error) {
	secrets := map[string]string{}
	if err := readDotEnv(secrets, filepath.Join(dir, ".env")); err != nil {
		return nil, err
	}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if _, listed := secrets[name]; listed || secretName.MatchString(name) {
			secrets[name] = value
		}
	}
	return secrets, nil
}

func readDotEnv(dst map[string]string, path string) error {
	// Some people give that name to a virtual environment.
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	for line, err := range project.Lines(file, path) {
		if err != nil {
			return err
		}
		if line.Text[0] == '#' {
			continue
		}
		match := assignment.FindStringSubmatch(string(line.Text))
		if match == nil { // the line is not quoted, since it may be a secret
			return fmt.Errorf("%s:%d: expected KEY=value on one line, or a comment", path, line.Number)
		}
		dst[match[1]] = match[2] + match[3] + match[4]
	}
	return nil
}
