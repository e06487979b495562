package endurance

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"testing"
	"time"

	"lockstep/internal/programtest"
)

// patience bounds every wait. It is reached only if something hangs.
const patience = 10 * time.Minute

// program is the path of the program under test.
var program string

func TestMain(m *testing.M) {
	if signal.Ignored(os.Interrupt) {
		// As in a script's background job. The program would inherit that, but does not inherit a handler.
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	if err := skipPythonWrapper(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	if program = os.Getenv("LOCKSTEP_BINARY"); program != "" {
		os.Exit(m.Run())
	}
	os.Exit(programtest.Run(m, &program))
}

// skipPythonWrapper names the interpreter itself. A wrapper such as pyenv's would slow every worker's start.
func skipPythonWrapper() error {
	path, err := exec.Command(cmp.Or(os.Getenv("LOCKSTEP_PYTHON"), "python3"), "-c", "import sys; print(sys.executable, end='')").Output()
	if err != nil {
		return fmt.Errorf("looking for Python: %w", err)
	}
	return os.Setenv("LOCKSTEP_PYTHON", string(path))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually reports whether done became true within our patience.
func eventually(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
