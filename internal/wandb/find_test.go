package wandb

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestCheckCountsOnRequirementsThatAreYetToBeInstalled(t *testing.T) {
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Fatal(err)
	}
	bin := t.TempDir()
	writeExecutable(t, filepath.Join(bin, "python3"), "#!/bin/sh\nPATH='"+os.Getenv("PATH")+"' exec '"+python+"' -S \"$@\"\n")
	t.Setenv("PATH", bin)
	t.Setenv("LOCKSTEP_PYTHON", "")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for requirements, found := range map[string]bool{"wandb\n": true, "\uFEFFWandB[media]>=0.20 # curves\r\n": true, "wandb-extras\n": false} {
		dir := t.TempDir()
		writeExecutable(t, filepath.Join(dir, "requirements.txt"), requirements)
		if err := Check(t.Context(), dir); (err == nil) != found {
			t.Errorf("with %q: %v", requirements, err)
		}
	}
}
