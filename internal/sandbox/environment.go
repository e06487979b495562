package sandbox

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)

// CheckEnv refuses variables that no box can be given. Its errors never hold a value.
func CheckEnv(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !variableName.MatchString(name) {
			return fmt.Errorf("%q cannot name an environment variable: use letters, digits and _", name)
		}
		if strings.ContainsRune(env[name], 0) {
			return fmt.Errorf("the environment variable %s holds a NUL character: remove it", name)
		}
	}
	return nil
}

// pythonVariables make Python repeatable, and its output prompt, in every kind of box.
func pythonVariables() map[string]string {
	return map[string]string{
		"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1",
	}
}

// cleanEnvironment returns all the variables of a box without an image. None is this process's.
func cleanEnvironment(python, path, home, temporary string, env map[string]string) map[string]string {
	if filepath.IsAbs(python) {
		path = filepath.Dir(python) + ":" + path
	}
	all := pythonVariables()
	maps.Copy(all, map[string]string{
		"PATH": path, "HOME": home, "TMPDIR": temporary, "LANG": "C.UTF-8",
		// The home folder is the model's, and what it leaves there must not load into a reward's Python.
		"PYTHONNOUSERSITE": "1",
		// A thread for each core would use up the limits of a box on a large machine.
		"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1",
	})
	maps.Copy(all, env)
	return all
}

// markerVariable is inherited by all that a command starts, which is how killMarked finds it where a
// command has no process namespace of its own.
const markerVariable = "LOCKSTEP_SANDBOX_COMMAND"

// killMarked is a script that kills the processes whose marker starts with $1. It goes round again for
// those that were forked meanwhile.
const killMarked = `
for round in 1 2 3 4 5 6 7 8; do
	found=$(grep -lsF -e "` + markerVariable + `=$1" /proc/[0-9]*/environ)
	[ -n "$found" ] || break
	for file in $found; do
		file=${file#/proc/}
		kill -9 "${file%/environ}" 2>/dev/null
	done
done
`
