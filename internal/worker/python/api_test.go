package python_test

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"testing"

	api "lockstep/internal/worker/python"
)

// loader loads the modules as a worker does, and runs the script that its first argument names.
const loader = `
import json, runpy, sys, types
for name, source in json.load(sys.stdin):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, "<" + name + ">", "exec"), vars(module))
sys.modules["lockstep_api"].install()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
`

func withOurAPI(t *testing.T, python string, arguments ...string) *exec.Cmd {
	t.Helper()
	modules, err := json.Marshal(api.API())
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), python, append([]string{"-I", "-B", "-c", loader}, arguments...)...)
	command.Stdin = bytes.NewReader(modules)
	return command
}

func TestPythonSuites(t *testing.T) {
	for _, suite := range []string{"test_api.py", "test_judge.py"} {
		t.Run(suite, func(t *testing.T) {
			output, err := withOurAPI(t, "python3", filepath.Join("testdata", suite)).CombinedOutput()
			if err != nil || !bytes.HasSuffix(output, []byte("\nOK\n")) {
				t.Fatalf("%v\n%s", err, output)
			}
		})
	}
}
