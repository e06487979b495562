package harness

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed packages.py
var packagesProgram string

// checkPackages reports the imports that would fail. Before the requirements are installed that cannot
// be known, since a package's name says little about its modules.
func (o *opening) checkPackages(ctx context.Context, file string) {
	path, err := filepath.Abs(o.path(file))
	if err != nil || o.code.python == "" || o.code.pending {
		return
	}
	command := exec.CommandContext(ctx, o.code.python, "-B", "-c", packagesProgram, path)
	command.Dir = "/"             // which is importable, so it must not be the project's folder
	absent, _ := command.Output() // a file that does not parse is the outline's to report
	for line := range strings.Lines(string(absent)) {
		var number int
		var name string
		if _, err := fmt.Sscan(line, &number, &name); err == nil {
			o.problems.Add(fmt.Sprintf("%s:%d", o.path(file), number),
				fmt.Errorf("the module %s is not installed for %s: add its package to requirements.txt", name, o.code.python))
		}
	}
}
