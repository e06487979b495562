package pyenv

import (
	"strings"
	"testing"
	"unicode"
)

// FuzzRequirement parses one line of a requirements file. It opens none of the files that the line names.
func FuzzRequirement(f *testing.F) {
	for _, line := range []string{
		"A.b_c[x, y] >= 1.0, <2.*", "a (>=1)", "a===odd", "a==1 --hash=sha256:00", "a @ file:///tmp/a%20b.whl", "./sub[extra]",
		`a; python_version < "3.12" and (os_name == 'posix' or "x" not in sys_platform)`, "a-1.0.tar.gz", "a\x1b[2J",
		"git+https://me:word@example.test/a.git@main#egg=a", "-r 'more.txt'", "--extra-index-url=https://${HOST}/simple", "--pre",
	} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if shown := printable(line); strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%q would be shown", shown)
		}
		if strings.HasPrefix(line, "-") {
			checkOption(t, line)
		} else {
			checkPackage(t, line)
		}
	})
}

func checkOption(t *testing.T, line string) {
	option, value, err := parseOption(line)
	if err != nil {
		return
	}
	if !strings.HasPrefix(option, "--") || !strings.HasSuffix(strings.TrimRight(line, "\"' \t\r\n\f="), strings.TrimRight(value, "\"' \t\r\n\f=")) {
		t.Errorf("%q is read as %q with the value %q", line, option, value)
	}
	if again, same, err := parseOption(option + ` "` + value + `"`); again != option || same != value {
		t.Errorf("%q with %q is read back as %q with %q, %v", option, value, again, same, err)
	}
}

func checkPackage(t *testing.T, line string) {
	name, _, err := parsePackage(line)
	if err != nil || name == "" {
		return
	}
	if !strings.HasPrefix(normalise(strings.TrimSpace(line)), name) {
		t.Errorf("%q is read as the package %q", line, name)
	}
	if again, path, err := parsePackage(name + "==1"); again != name || path != "" {
		t.Errorf("the name %q is read back as %q with the path %q, %v", name, again, path, err)
	}
}
