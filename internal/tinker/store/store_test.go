package store

import (
	"bufio"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"lockstep/internal/fixture"
)

var writeSample = flag.Bool("write-sample", false, "write the present version's sample to testdata, which must not have one")

func fillSample(t *testing.T, s *Store) {
	check(t, s.AddSession(alice, Session{ID: "first", Project: "demo", Metadata: map[string]string{"note": "<é & ü>"}}))
	check(t, s.AddRun(alice, Run{ID: runID, Session: "first", Rank: 2}))
	save(t, s, "final", 3, SaveOptions{Metadata: map[string]string{"epoch": "1"}})
	must(s.SaveWeights(alice, Path{runID, Sampler, "final"}, stateAt(t, 3).Weights, SaveOptions{}))(t)
	check(t, s.Publish(alice, Path{runID, Sampler, "final"}, true))
}

// The samples are never written again: a new version adds its own, with go test -run Sample -write-sample.
func TestTheSampleOfEveryVersionOpens(t *testing.T) {
	sample := func(version int) string { return filepath.Join("testdata", fmt.Sprint("version-", version)) }
	if *writeSample {
		fillSample(t, open(t, sample(version)))
	}
	for v := 1; v <= version; v++ {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(sample(v))))
		s := open(t, dir)
		assertState(t, must(s.State(alice, training("final")))(t), 3)
		must(s.Weights(bob, Path{runID, Sampler, "final"}))(t)
		assertCause(t, errorOf(s.State(bob, training("final"))), ErrNotFound)
		c, session := must(s.Checkpoint(alice, training("final")))(t), must(s.Session(alice, "first"))(t)
		if c.Shape != (Shape{Rank: 2, Attention: true, Head: true}) || c.Metadata["epoch"] != "1" || session.Metadata["note"] != "<é & ü>" ||
			s.Project(must(s.Run(alice, runID))(t)) != "demo" || s.Damaged() != nil {
			t.Errorf("version %d: %+v, %+v, %v", v, c, session, s.Damaged())
		}
	}
}

func TestARefusedFolderIsNotTouched(t *testing.T) {
	for want, change := range map[string]map[string]any{
		"reads up to version":   {"version": version + 1, "base_model": []int{1}},
		`adapters for "other"`:  {"base_model": Base{Name: "other", Digest: "4567"}},
		"is not the state of a": {"version": nil},
		"not a server's state":  nil,
	} {
		s := openWithRun(t)
		check(t, s.Close())
		check(t, os.Remove(filepath.Join(s.dir, lockFile)))
		check(t, os.WriteFile(filepath.Join(s.dir, weightsDir, ".partial-x"), nil, 0o666))
		fixture.EditJSON(t, filepath.Join(s.dir, headerFile), change)
		if change == nil {
			check(t, os.Remove(filepath.Join(s.dir, headerFile)))
		}
		before := contents(t, s.dir)
		if _, err := Open(s.dir, tinyBase()); err == nil || !strings.Contains(err.Error(), want) || !maps.Equal(contents(t, s.dir), before) {
			t.Errorf("got %v, want %q and no change", err, want)
		}
	}
}

func TestOneWriterAtATime(t *testing.T) {
	s := openWithRun(t)
	if _, err := Open(s.dir, tinyBase()); err == nil || !strings.Contains(err.Error(), "another server") {
		t.Errorf("got %v", err)
	}
	check(t, s.Close())
	assertCause(t, errorOf(s.SaveState(alice, training("late"), stateAt(t, 1), SaveOptions{})), errClosed)
	moved := tinyBase()
	moved.Name = "the same weights under another name"
	check(t, must(Open(s.dir, moved))(t).Close())
}

func TestNoKeyOrNameReachesTheDiskAsItIs(t *testing.T) {
	s := open(t, t.TempDir())
	fillSample(t, s)
	for path, text := range contents(t, s.dir) {
		if name := strings.TrimPrefix(path, s.dir); strings.Contains(name+text, alice) || strings.Contains(name, "final") || strings.Contains(name, "first") {
			t.Errorf("%s shows a key, or is named by a client", path)
		}
	}
}

func TestDamageIsFoundAndNothingIsRemoved(t *testing.T) {
	s := openWithRun(t)
	record, weights := save(t, s, "record", 1, SaveOptions{}), save(t, s, "weights", 2, SaveOptions{})
	save(t, s, "good", 3, SaveOptions{})
	path := filepath.Join(s.dir, recordsDir, record.file())
	check(t, os.WriteFile(path, []byte(strings.Replace(contents(t, s.dir)[path], `"rank": 2`, `"rank": 3`, 1)), 0o666))
	path = filepath.Join(s.folder(weights.Folder), "adapter_model.safetensors")
	content := must(os.ReadFile(path))(t)
	content[len(content)-3] ^= 1
	check(t, os.WriteFile(path, content, 0o666))

	s = reopen(t, s)
	if damaged := s.Damaged(); len(damaged) != 1 || !strings.Contains(damaged[0].Error(), record.file()) {
		t.Errorf("got %v", damaged)
	}
	assertCause(t, errorOf(s.State(alice, weights.Path)), ErrDamaged)
	assertState(t, must(s.State(alice, training("good")))(t), 3)
	assertFolders(t, s, 3)
}

const victimDir = "LOCKSTEP_TEST_STATE"

// saveUntilKilled overwrites one checkpoint with step after step, and prints each that was acknowledged.
func saveUntilKilled(t *testing.T, s *Store) {
	for step := must(s.State(alice, training("latest")))(t).Steps + 1; ; step++ {
		save(t, s, "latest", step, SaveOptions{Overwrite: true})
		fmt.Println(step)
	}
}

func TestAKillLosesNothingThatWasAcknowledged(t *testing.T) {
	if dir := os.Getenv(victimDir); dir != "" {
		saveUntilKilled(t, open(t, dir))
	}
	s := openWithRun(t)
	save(t, s, "latest", 0, SaveOptions{})
	for round := range 12 {
		check(t, s.Close())
		acknowledged := killSaver(t, s.dir, time.Duration(round)*700*time.Microsecond)
		s = open(t, s.dir)
		state := must(s.State(alice, training("latest")))(t)
		if state.Steps < acknowledged || s.Damaged() != nil {
			t.Fatalf("step %d was acknowledged, but the state has %d, and %v", acknowledged, state.Steps, s.Damaged())
		}
		assertState(t, state, state.Steps)
		assertFolders(t, s, 1)
	}
}

// killSaver kills a saving process so long after its first save, and returns the last step that it printed.
func killSaver(t *testing.T, dir string, delay time.Duration) (step int) {
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimDir+"="+dir)
	lines := bufio.NewScanner(must(victim.StdoutPipe())(t))
	check(t, victim.Start())
	for lines.Scan() {
		if step == 0 {
			time.Sleep(delay)
			check(t, victim.Process.Kill())
		}
		step = must(strconv.Atoi(lines.Text()))(t)
	}
	if err := victim.Wait(); err == nil || step == 0 {
		t.Fatalf("the process ended by itself, at step %d: %v", step, err)
	}
	return step
}
