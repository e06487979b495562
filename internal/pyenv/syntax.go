package pyenv

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The grammar of PEP 508, a little more lenient about versions and markers. The installer has the last word.
const (
	nameSyntax    = `[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?`
	extrasSyntax  = `(?:\[[A-Za-z0-9._,\s-]*\])?`
	versionSyntax = `(?:===\s*[^\s,;]+|(?:[=!~]=|[<>]=?)\s*v?[0-9][A-Za-z0-9.*+!_-]*)\s*`
	rangeSyntax   = versionSyntax + `(?:,\s*` + versionSyntax + `)*,?`
	operandSyntax = `[\s(]*(?:[a-z_.]+|"[^"]*"|'[^']*')[\s)]*`
	testSyntax    = operandSyntax + `(?:===|[=!~]=|[<>]=?|in|not\s+in)` + operandSyntax
	markerSyntax  = `(?:;` + testSyntax + `(?:(?:and|or)` + testSyntax + `)*)?`
)

var (
	namedPattern = regexp.MustCompile(`^(` + nameSyntax + `)\s*` + extrasSyntax + `\s*` +
		`(?:@\s*(\S+)|` + rangeSyntax + `|\(\s*` + rangeSyntax + `\))?\s*` + markerSyntax + `$`)
	archivePattern     = regexp.MustCompile(`\.(whl|zip|tgz|tar(\.\w+)?)$`)
	afterPathPattern   = regexp.MustCompile(`\s*(\[.*\])?\s*(;.*)?$`)
	commentPattern     = regexp.MustCompile(`(^|\s+)#.*`)
	optionPattern      = regexp.MustCompile(`^(--[a-z-]+|-[a-z])[\s=]*(.*)$`)
	separatorsPattern  = regexp.MustCompile(`[-_.]+`)
	credentialsPattern = regexp.MustCompile(`://[^/@\s]+@`)
)

// parsePackage returns the name that a line gives, and the local path that it gives. Either may be "".
func parsePackage(text string) (name, path string, err error) {
	text, _, _ = strings.Cut(text, " --") // options of this package, like --hash
	text = strings.TrimSpace(text)
	path = afterPathPattern.ReplaceAllString(text, "")
	if found := namedPattern.FindStringSubmatch(text); found != nil && (found[2] != "" || !archivePattern.MatchString(path)) {
		name, path = normalise(found[1]), found[2]
	} else if !isRemote(text) && !archivePattern.MatchString(path) && !strings.HasPrefix(path, ".") && !strings.Contains(path, "/") {
		return "", "", fmt.Errorf("%.80q is not a requirement: write one a line, like requests or requests>=2.28", text)
	}
	if address, err := url.Parse(path); err == nil && address.Scheme == "file" && !strings.Contains(path, "${") {
		return name, address.Path, nil
	}
	if isRemote(path) {
		return name, "", nil
	}
	return name, path, nil
}

// parseOption returns the long form of a line's option, and its value.
func parseOption(text string) (option, value string, err error) {
	short := map[string]string{
		"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links", "-i": "--index-url",
	}
	flags := []string{"--no-index", "--pre", "--prefer-binary", "--require-hashes"}
	valued := []string{
		"--requirement", "--constraint", "--editable", "--find-links", "--index-url", "--extra-index-url",
		"--no-binary", "--only-binary", "--trusted-host", "--use-feature",
	}
	if found := optionPattern.FindStringSubmatch(text); found != nil {
		option, value = found[1], strings.Trim(found[2], `"'`)
	}
	if long, found := short[option]; found {
		option = long
	}
	switch {
	case slices.Contains(valued, option) && value == "":
		return "", "", fmt.Errorf("%s needs a value", option)
	case !slices.Contains(valued, option) && !slices.Contains(flags, option):
		return "", "", fmt.Errorf("%.80q is not an option that a requirements file can hold", text)
	}
	return option, value, nil
}

// isRemote is true of what only the installer can find: an address, or a text with a variable.
func isRemote(location string) bool {
	return strings.Contains(location, "://") || strings.Contains(location, "${")
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: path}).String()
}

func normalise(name string) string {
	return separatorsPattern.ReplaceAllString(strings.ToLower(name), "-")
}

// printable removes passwords in addresses, and whatever would move a terminal's cursor.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, credentialsPattern.ReplaceAllString(text, "://****@"))
}
