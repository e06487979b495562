package pyenv

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// writeWheel makes wheels/ hold a package whose module has the given name.
func writeWheel(t *testing.T, dir, name string) {
	t.Helper()
	var wheel bytes.Buffer
	archive, info := zip.NewWriter(&wheel), name+"-1.0.dist-info/"
	for path, text := range map[string]string{
		name + ".py":      "VALUE = 42\n",
		info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":   name + ".py,,\n" + info + "METADATA,,\n" + info + "WHEEL,,\n" + info + "RECORD,,\n",
	} {
		file, err := archive.Create(path)
		must(t, err)
		_, err = file.Write([]byte(text))
		must(t, err)
	}
	must(t, archive.Close())
	write(t, dir, "wheels/"+name+"-1.0-py3-none-any.whl", wheel.String())
}

// onlyOnPath leaves the interpreter behind python as python3, and the given programs.
func onlyOnPath(t *testing.T, python string, programs ...string) {
	t.Helper()
	bin := t.TempDir()
	resolved, err := exec.Command(python, "-c", "import os, sys; print(os.path.realpath(sys.executable), end='')").Output()
	must(t, err)
	must(t, os.Symlink(string(resolved), filepath.Join(bin, "python3")))
	for _, program := range programs {
		must(t, os.Symlink(program, filepath.Join(bin, filepath.Base(program))))
	}
	t.Setenv("PATH", bin)
}

func TestPipInstallsALocalWheel(t *testing.T) {
	onlyOnPath(t, "python3")
	testInstaller(t, "pip")
}

func testInstaller(t *testing.T, installer string) {
	dir := newProject(t, "--no-index\n-f wheels\nrnow\n# ours\n./wheels/by_path-1.0-py3-none-any.whl\nBy.Name==1.0\n")
	writeWheel(t, dir, "by_path")
	write(t, dir, "venv.py", "raise SystemExit('shadowed')")
	_, err := Prepare(t.Context(), dir, nil)
	wantError(t, err, File+":6: cannot install By.Name==1.0: "+installer+" failed", map[string]string{
		"pip": "No matching distribution", "uv": "No solution found",
	}[installer])

	status, e, err := plan(t.Context(), dir)
	if err != nil || !status.Pending {
		t.Fatalf("after a failure: %+v, %v", status, err)
	}
	write(t, e.dir, "bin/python", "left by an interrupted build")
	writeWheel(t, dir, "by_name")
	var logs [3]bytes.Buffer
	var runs sync.WaitGroup
	for i := range logs {
		runs.Go(func() { wantPrinted(t, dir, &logs[i], "import by_name, by_path; print(by_name.VALUE)", "42") })
	}
	runs.Wait()
	if all := logs[0].String() + logs[1].String() + logs[2].String(); strings.Count(all, "with "+installer) != 1 {
		t.Errorf("the runs said %q", all)
	}

	must(t, os.Remove(filepath.Join(dir, "wheels", "by_name-1.0-py3-none-any.whl")))
	wantPrinted(t, dir, new(bytes.Buffer), "import by_name; print(by_name.VALUE)", "42")
	if status, err := Check(t.Context(), dir); err != nil || status != (Status{Python: interpreterOf(e.dir)}) {
		t.Errorf("got %+v, %v", status, err)
	}
}

func wantPrinted(t *testing.T, dir string, log *bytes.Buffer, script, want string) {
	t.Helper()
	python, err := Prepare(t.Context(), dir, log)
	if err != nil {
		t.Error(err)
		return
	}
	if got, err := exec.Command(python, "-c", script).CombinedOutput(); err != nil || string(got) != want+"\n" {
		t.Errorf("%s printed %q, %v; want %s", script, got, err, want)
	}
}
