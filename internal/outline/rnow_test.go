//go:build rnow

package outline

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestRnowTemplatesPassExceptTheUnfinishedTutorials(t *testing.T) {
	python := os.Getenv("LOCKSTEP_RNOW_PYTHON")
	installed, err := exec.Command(python, "-I", "-c", "import rnow; print(rnow.__path__[0], end='')").Output()
	if err != nil {
		t.Fatalf("LOCKSTEP_RNOW_PYTHON must be a Python with rnow: %v", err)
	}
	for root, toolsFile := range map[string]string{
		string(installed): "tools.py",
		filepath.Join(os.Getenv("LOCKSTEP_RNOW_OLD"), "rnow"): "env.py",
	} {
		found, _ := filepath.Glob(filepath.Join(root, "templates", "*", "rewards.py"))
		if len(found) < 5 {
			t.Fatalf("%s has only the templates %q", root, found)
		}
		for _, path := range found {
			checkTemplate(t, python, filepath.Dir(path), toolsFile)
		}
	}
}

func checkTemplate(t *testing.T, python, dir, toolsFile string) {
	rewards, _ := os.ReadFile(filepath.Join(dir, "rewards.py"))
	tools, err := os.ReadFile(filepath.Join(dir, toolsFile))
	if err != nil {
		toolsFile = ""
	}
	o, err := Read(t.Context(), python, dir, toolsFile)
	if err != nil {
		t.Fatal(err)
	}
	if len(o.Rewards.List) != strings.Count(string(rewards), "\n@reward") || !o.Rewards.Complete ||
		len(o.Tools.List) != strings.Count(string(tools), "\n@tool") || !o.Exact() {
		t.Errorf("%s: got %+v", dir, o)
	}
	isTutorial := strings.HasPrefix(filepath.Base(dir), "tutorial-")
	if isTutorial != (len(o.Problems) > 0) {
		t.Errorf("%s: got the problems %q", dir, o.Problems)
	}
	for _, p := range append(o.Problems, o.Warnings...) {
		if !strings.Contains(p.Text, "its body is empty") {
			t.Errorf("%s: %s", dir, p)
		}
	}
}
