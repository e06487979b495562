package harness

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"lockstep/internal/project"
)

//go:embed packages.py
var packagesProgram string

// checkPackages reports the imports that would fail. Before the requirements are installed that cannot
// be known, since a package's name says little about its modules.
func (o *opening) checkPackages(ctx context.Context, file string) {
	if o.code.python != "" && !o.code.pending {
		CheckPackages(ctx, o.code.python, o.path(file), &o.problems)
	}
}

// CheckPackages adds the modules that a file imports and python lacks. It runs none of that file.
func CheckPackages(ctx context.Context, python, file string, problems *project.Problems) {
	path, err := filepath.Abs(file)
	if err != nil {
		return
	}
	command := exec.CommandContext(ctx, python, "-B", "-c", packagesProgram, path)
	command.Dir = "/"             // which is importable, so it must not be the project's folder
	absent, _ := command.Output() // a file that does not parse is the outline's to report
	for line := range strings.Lines(string(absent)) {
		var number int
		var name string
		if _, err := fmt.Sscan(line, &number, &name); err == nil {
			problems.Add(fmt.Sprintf("%s:%d", file, number),
				fmt.Errorf("the module %s is not installed for %s: add its package to requirements.txt", name, python))
		}
	}
}
