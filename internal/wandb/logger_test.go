package wandb

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lockstep/internal/console"
	"lockstep/internal/project"
)

// fakePackage stands in for wandb. The notes say what its finish does, and its first start fails if the name says so.
const fakePackage = `
import os, pathlib, time, types

class Settings:
    model_fields: dict[str, object] = {}
    base_url = project = ""
    def __init__(self, **_: object) -> None: ...

def setup(settings: Settings) -> object:
    return types.SimpleNamespace(settings=settings)

def init(dir: str, id: str, name: str, notes: str, **_: object) -> object:
    if name == "flaky" and not os.path.exists(dir + "/tried"):
        pathlib.Path(dir, "tried").touch()
        raise OSError("not yet")
    def finish(exit_code: int) -> None:
        pathlib.Path(dir, "finishing").touch()
        if notes == "crash":
            raise OSError("disk full")
        time.sleep(3600 if notes == "hang" else 0)
    return types.SimpleNamespace(id=id, offline=True, dir=dir + "/wandb/offline-run-2/files", summary={}, finish=finish)
`

const earlierCopy = "wandb/offline-run-1/run-id.wandb"

// fakeRun is an offline run that has been logged before.
type fakeRun struct {
	*Logger
	folder string
	said   bytes.Buffer
}

func startFakeRun(t *testing.T, name, finish string) *fakeRun {
	t.Parallel()
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Fatal(err)
	}
	r := &fakeRun{folder: t.TempDir()}
	for path, text := range map[string]string{
		"python":            "#!/bin/sh\nPYTHONPATH='" + r.folder + "/packages' exec '" + python + "' -S \"$@\"\n",
		"packages/wandb.py": fakePackage,
		earlierCopy:         "",
	} {
		writeExecutable(t, filepath.Join(r.folder, path), text)
	}
	settings := project.WandB{Mode: project.WandBOffline, RunID: "id", Name: name, Notes: finish, FinishTimeout: time.Hour}
	r.Logger = Start(Options{Python: filepath.Join(r.folder, "python"), Folder: r.folder, Settings: settings, Console: console.New(&r.said)})
	return r
}

func writeExecutable(t *testing.T, path, text string) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o777); err != nil {
		t.Fatal(err)
	}
}

func (r *fakeRun) has(path string) bool {
	_, err := os.Stat(filepath.Join(r.folder, path))
	return err == nil
}

func TestTheEarlierCopyOutlivesAWorkerThatFails(t *testing.T) {
	r := startFakeRun(t, "", "crash")
	r.Close(t.Context(), false)
	if !r.has(earlierCopy) || !strings.Contains(r.said.String(), "disk full") {
		t.Errorf("the earlier copy is kept: %v, after\n%s", r.has(earlierCopy), &r.said)
	}
}

func TestAFailedWorkerIsReplaced(t *testing.T) {
	r := startFakeRun(t, "flaky", "")
	for !r.has("tried") {
		time.Sleep(10 * time.Millisecond)
	}
	r.Close(t.Context(), false)
	if !r.has("finishing") || r.has(earlierCopy) || strings.Count(r.said.String(), "not yet") != 1 {
		t.Errorf("no second worker replaced the earlier copy:\n%s", &r.said)
	}
}

func TestAStoppedRunDoesNotWaitOutTheTimeout(t *testing.T) {
	r := startFakeRun(t, "", "hang")
	stopped, stop := context.WithCancel(t.Context())
	stop()
	r.Close(stopped, false)
	if said := r.said.String(); !r.has(earlierCopy) || !strings.Contains(said, "had not taken everything") || strings.Contains(said, "finish_timeout") {
		t.Errorf("the earlier copy is kept: %v, after\n%s", r.has(earlierCopy), said)
	}
}
