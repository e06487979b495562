package runs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"lockstep/internal/console"
	"lockstep/internal/metrics"
	"lockstep/internal/statedir"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine is a project folder and a list of runs that no other test sees.
type machine struct {
	t       *testing.T
	project string
	list    List
}

func newMachine(t *testing.T) machine {
	t.Setenv(statedir.Variable, t.TempDir())
	list, err := UserList()
	check(t, err)
	return machine{t, t.TempDir(), list}
}

func (m machine) options(name string) Options {
	return Options{Kind: Training, Name: name, Folder: DefaultFolder(m.project, name), Console: console.New(io.Discard)}
}

func (m machine) start(name string) (context.Context, *Run) {
	o := m.options(name)
	for number := 2; isRunFolder(o.Folder); number++ {
		o.Folder = DefaultFolder(m.project, fmt.Sprint(name, "-", number))
	}
	ctx, r, err := Begin(m.t.Context(), o)
	check(m.t, err)
	m.t.Cleanup(r.Close)
	check(m.t, r.Claim(&Manifest{Model: "owner/base", Status: Running, Steps: 9}))
	return ctx, r
}

func (m machine) finished(name string) *Run {
	_, r := m.start(name)
	check(m.t, os.Mkdir(filepath.Join(r.Folder, AdapterDir), 0o777))
	check(m.t, r.Write(ManifestFile, Manifest{Version: folderVersion, ID: r.ID, Model: "owner/base", Status: Finished}))
	r.Close()
	return r
}

func (m machine) statuses() Statuses {
	all, err := m.list.Statuses()
	check(m.t, err)
	return all
}

func TestOfRunsThatStartAtOnceOneGetsTheFolder(t *testing.T) {
	m := newMachine(t)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if _, r, err := Begin(t.Context(), m.options("same")); err == nil {
				defer r.Close()
				check(t, r.Claim(&Manifest{}))
			}
		})
	}
	group.Wait()
	if entries, _ := m.list.entries(); len(entries) != 1 {
		t.Errorf("got %v", entries)
	}
}

func TestAResumedRunKeepsItsIDAndForgetsARequestToStop(t *testing.T) {
	m := newMachine(t)
	first := m.finished("a")
	check(t, os.WriteFile(m.list.stopPath(first.ID), nil, 0o600))
	o := m.options("a")
	o.Resume = true
	_, r, err := Begin(t.Context(), o)
	check(t, err)
	defer r.Close()
	if all := m.statuses(); r.ID != first.ID || r.Earlier.Status != Finished || len(all) != 1 || all[0].State != Running {
		t.Errorf("got %+v, %v", r, all)
	}
}

func TestACopyOfARunGetsItsOwnIDAndAMovedOneDoesNot(t *testing.T) {
	m := newMachine(t)
	first := m.finished("a")
	resumedID := func(name string) string {
		o := m.options(name)
		o.Resume = true
		_, r, err := Begin(t.Context(), o)
		check(t, err)
		defer r.Close()
		return r.ID
	}
	check(t, os.CopyFS(m.options("copy").Folder, os.DirFS(first.Folder)))
	if resumedID("copy") == first.ID {
		t.Error("the copy took the original's place in the list")
	}
	check(t, os.Rename(first.Folder, m.options("moved").Folder))
	if resumedID("moved") != first.ID {
		t.Error("the moved run lost its id")
	}
}

func TestAFolderOfLeftoversIsUnused(t *testing.T) {
	m := newMachine(t)
	leftover := filepath.Join(DefaultFolder(m.project, "a"), ".partial-x")
	check(t, os.MkdirAll(leftover, 0o777))
	check(t, os.WriteFile(filepath.Join(leftover, "..", lockFile), nil, 0o666))
	m.start("a")
	if _, err := os.Stat(leftover); err == nil {
		t.Error("it was not cleared away")
	}
}

func TestARunThatWroteNothingLeavesNothing(t *testing.T) {
	m := newMachine(t)
	_, r, err := Begin(t.Context(), m.options("a"))
	check(t, err)
	if all := m.statuses(); len(all) != 1 || all[0].State != Starting {
		t.Errorf("got %v", all)
	}
	r.Close()
	for _, dir := range []string{m.project, m.list.dir} {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("%s holds %v", dir, left)
		}
	}
}

func TestARunGoesOnWithoutTheList(t *testing.T) {
	m := newMachine(t)
	t.Setenv(statedir.Variable, os.DevNull)
	var log strings.Builder
	o := m.options("a")
	o.Console = console.New(&log)
	_, r, err := Begin(t.Context(), o)
	check(t, err)
	defer r.Close()
	check(t, r.Claim(&Manifest{}))
	if !strings.Contains(log.String(), statedir.Variable) {
		t.Errorf("got %q", log.String())
	}
}

func TestStatusReadsTheLastWholeLine(t *testing.T) {
	m := newMachine(t)
	_, r := m.start("a")
	log := strings.Repeat(`{"step": 1, "loss": 9}`+"\n", 5000) + `{"step": 2, "loss": 1, "reward_mean": 0.25}` + "\n" + `{"step": 3`
	check(t, os.WriteFile(filepath.Join(r.Folder, metrics.StepsFile), []byte(log), 0o666))
	if table := m.statuses().String(); !strings.Contains(table, "running  2/9   reward 0.250") {
		t.Errorf("got\n%s", table)
	}
	r.Close()
	if s := m.statuses()[0]; s.State != Killed {
		t.Errorf("without its lock, the run is %s", s.State)
	}
}

func TestRecentKeepsEveryLiveRun(t *testing.T) {
	all := Statuses{{State: Running}, {State: Failed}, {State: Finished}, {State: Starting}}
	if got := all.Recent(1); len(got) != 3 || got[0].State != Running || got[1].State != Finished {
		t.Errorf("got %v", got)
	}
}

func TestStopCancelsOneRunAndWaitsForIt(t *testing.T) {
	m := newMachine(t)
	m.finished("a")
	ctx, r := m.start("a")
	otherCtx, _ := m.start("b")
	go func() {
		<-ctx.Done()
		_ = r.Write(ManifestFile, Manifest{Version: folderVersion, ID: r.ID, Status: Interrupted})
		r.Close()
	}()
	s, err := m.list.Stop(t.Context(), "a", console.New(io.Discard))
	if err != nil || s.ID != r.ID || s.State != Interrupted || otherCtx.Err() != nil {
		t.Errorf("got %+v, %v, and the other run %v", s, err, otherCtx.Err())
	}
}

func TestMatch(t *testing.T) {
	m := newMachine(t)
	m.start("a")
	_, r := m.start("a")
	t.Chdir(m.project)
	for _, name := range []string{r.ID, shortID(r.ID), "a-2", "runs/a-2/", r.Folder} {
		if s, err := m.statuses().match(name); err != nil || s.ID != r.ID {
			t.Errorf("%s: got %s, %v", name, s.ID, err)
		}
	}
	for name, want := range map[string]string{"a": "means 2 runs", "": "no such run", "b": "no such run"} {
		if _, err := m.statuses().match(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestFind(t *testing.T) {
	m := newMachine(t)
	r := m.finished("warm")
	assertFound := func(project, name string) {
		t.Helper()
		found, err := Find(project, name)
		if err != nil || found.Model != "owner/base" || found.Adapter != filepath.Join(r.Folder, AdapterDir) {
			t.Errorf("%s: got %+v, %v", name, found, err)
		}
	}
	for _, name := range []string{"warm", "runs/warm", r.Folder, r.ID} {
		assertFound(m.project, name)
	}
	assertFound(t.TempDir(), shortID(r.ID))
	check(t, os.RemoveAll(m.list.dir))
	assertFound(m.project, r.ID)

	m.start("live")
	for name, couldBeAModel := range map[string]bool{"gpt2": true, "owner/model": true, "": true, "live": false, newID(): false} {
		if _, err := Find(m.project, name); err == nil || errors.Is(err, ErrNotFound) != couldBeAModel {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func writeAdapter(t *testing.T, dir string) {
	check(t, os.MkdirAll(dir, 0o777))
	check(t, os.WriteFile(filepath.Join(dir, adapterConfigFile), nil, 0o666))
}

func TestFindTakesTheCheckpointOfARunWithoutAFinalAdapter(t *testing.T) {
	m := newMachine(t)
	_, r := m.start("killed")
	checkpoint := filepath.Join(r.Folder, CheckpointsDir, "step-2")
	writeAdapter(t, checkpoint)
	for _, name := range []string{checkpoint, "runs/killed/checkpoints/step-2/"} {
		if found, err := Find(m.project, name); err != nil || found.Model != "owner/base" || found.Adapter != checkpoint {
			t.Errorf("%s: got %+v, %v", name, found, err)
		}
	}
	writeAdapter(t, filepath.Join(m.project, "exported"))
	if _, err := Find(m.project, "exported"); err == nil || !strings.Contains(err.Error(), "--adapter") {
		t.Errorf("got %v", err)
	}
}

func TestFindListedTakesAUniqueNameFromAnywhere(t *testing.T) {
	m, elsewhere := newMachine(t), t.TempDir()
	r := m.finished("warm")
	if found, err := FindListed(elsewhere, "warm"); err != nil || found.Folder != r.Folder {
		t.Errorf("got %+v, %v", found, err)
	}
	m.finished("warm")
	if _, err := FindListed(elsewhere, "warm"); err == nil || !strings.Contains(err.Error(), "means 2 runs") {
		t.Errorf("got %v", err)
	}
}
