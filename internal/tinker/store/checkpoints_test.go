package store

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"

	"lockstep/lora"
)

func TestOverwritingMustBeAskedForAndMakesPrivate(t *testing.T) {
	s := openWithRun(t)
	old := save(t, s, "a", 1, SaveOptions{TTL: time.Hour})
	check(t, s.Publish(alice, old.Path, true))
	assertCause(t, errorOf(s.SaveState(alice, old.Path, stateAt(t, 2), SaveOptions{})), ErrExists)
	diverged := stateAt(t, 2)
	diverged.Weights.Values[0] = float32(math.NaN())
	assertCause(t, errorOf(s.SaveState(alice, old.Path, diverged, SaveOptions{Overwrite: true})), ErrInvalid)
	must(s.SaveWeights(alice, Path{runID, Sampler, "a"}, stateAt(t, 2).Weights, SaveOptions{}))(t)
	assertState(t, must(s.State(alice, old.Path))(t), 1)

	if c := save(t, s, "a", 2, SaveOptions{Overwrite: true}); c.Public || !c.Expires.IsZero() {
		t.Errorf("got %+v", c)
	}
	assertFolders(t, s, 2)
	assertCause(t, s.Export(io.Discard, old.Path, old.Folder, ""), ErrNotFound)
	assertState(t, must(reopen(t, s).State(alice, old.Path))(t), 2)
}

func TestReadsSurviveOverwrites(t *testing.T) {
	s := openWithRun(t)
	save(t, s, "a", 0, SaveOptions{})
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for step := range 5 {
				_, saveErr := s.SaveState(alice, training("a"), stateAt(t, 5*worker+step), SaveOptions{Overwrite: true})
				state, err := s.State(alice, training("a"))
				if err := errors.Join(saveErr, err); err != nil {
					t.Error(err)
					return
				}
				assertState(t, state, state.Steps)
			}
		})
	}
	group.Wait()
	assertFolders(t, s, 1)
}

func TestAnotherOwnerCanOnlyReadWhatIsPublished(t *testing.T) {
	s := openWithRun(t)
	check(t, s.AddSession(alice, Session{ID: "first"}))
	p := save(t, s, "a", 1, SaveOptions{}).Path
	for _, public := range []bool{false, true, false} {
		check(t, s.Publish(alice, p, public))
		for _, err := range []error{
			errorOf(s.Run(bob, runID)), errorOf(s.Session(bob, "first")), s.UpdateSession(bob, "first", func(*Session) {}),
			s.Delete(bob, p), s.Publish(bob, p, true), s.SetTTL(bob, p, time.Second),
			errorOf(s.SaveState(bob, p, stateAt(t, 2), SaveOptions{Overwrite: true})), errorOf(s.Run("", runID)),
		} {
			assertCause(t, err, ErrNotFound)
		}
		for _, err := range []error{errorOf(s.Checkpoint(bob, p)), errorOf(s.State(bob, p)), errorOf(s.Weights(bob, p))} {
			if (public && err != nil) || (!public && !errors.Is(err, ErrNotFound)) {
				t.Errorf("published %v: %v", public, err)
			}
		}
		if len(s.Runs(bob))+len(s.Sessions(bob))+len(s.Checkpoints(bob)) > 0 {
			t.Error("another owner's things are listed")
		}
	}
	assertCause(t, s.AddRun(bob, Run{ID: runID}), ErrExists)
	assertCause(t, errorOf(s.Copy(bob, p, Run{ID: "copy"}, 0)), ErrNotFound)
}

func TestACopyOutlivesItsSource(t *testing.T) {
	s := openWithRun(t)
	p := save(t, s, "a", 1, SaveOptions{TTL: time.Hour}).Path
	check(t, s.Publish(alice, p, true))
	c := must(s.Copy(bob, p, Run{ID: "copy"}, 0))(t)
	if c.Public || !c.Expires.IsZero() || must(s.Run(bob, "copy"))(t).Rank != 2 {
		t.Errorf("got %+v", c)
	}
	s = reopen(t, s)
	check(t, s.Delete(alice, p))
	assertState(t, must(s.State(bob, c.Path))(t), 1)
	check(t, s.Delete(bob, c.Path))
	assertFolders(t, s, 0)
}

func TestACopyThatFailedCanBeTriedAgain(t *testing.T) {
	s := openWithRun(t)
	p := save(t, s, "a", 1, SaveOptions{}).Path
	s.limits.checkpoints = 1
	for range 2 {
		assertCause(t, errorOf(s.Copy(alice, p, Run{ID: "copy"}, 0)), ErrLimit)
	}
	s.limits.checkpoints = 2
	assertState(t, must(s.State(alice, must(s.Copy(alice, p, Run{ID: "copy"}, 0))(t).Path))(t), 1)
	assertCause(t, errorOf(s.Copy(alice, p, Run{ID: "copy"}, 0)), ErrExists)
}

func TestCheckpointsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openWithRun(t)
		brief, kept := save(t, s, "brief", 1, SaveOptions{TTL: time.Second}), save(t, s, "kept", 1, SaveOptions{TTL: time.Second})
		save(t, s, "while closed", 1, SaveOptions{TTL: time.Hour})
		check(t, s.SetTTL(alice, kept.Path, 0))
		time.Sleep(time.Second)
		assertCause(t, errorOf(s.State(alice, brief.Path)), ErrNotFound)
		assertCause(t, s.SetTTL(alice, brief.Path, 0), ErrNotFound)
		time.Sleep(expiryInterval)
		assertFolders(t, s, 2)
		check(t, s.Close())
		time.Sleep(time.Hour)
		s = open(t, s.dir)
		assertFolders(t, s, 1)
		must(s.State(alice, kept.Path))(t)
	})
	for _, seconds := range []int64{0, -1, math.MaxInt64} {
		assertCause(t, errorOf(TTL(&seconds)), ErrInvalid)
	}
}

func TestNames(t *testing.T) {
	s := openWithRun(t)
	for _, name := range []string{"", ".", "..", "../up", "a/b", `a\b`, "a\x00", "a\n", "\x1b[2J", "a?b", "%2e", "\xff", strings.Repeat("x", 201)} {
		assertCause(t, errorOf(s.SaveState(alice, training(name), stateAt(t, 1), SaveOptions{})), ErrInvalid)
		assertCause(t, errorOf(ParsePath(training(name).String())), ErrInvalid)
		assertCause(t, s.AddRun(alice, Run{ID: name}), ErrInvalid)
	}
	for _, text := range []string{"", "/etc/passwd", "tinker://run/weights", "tinker://run/other/name", "file://run/weights/name"} {
		assertCause(t, errorOf(ParsePath(text)), ErrInvalid)
	}
	assertFolders(t, s, 0)
	for _, name := range []string{"Final", "final", "step 1: lr=1e-4", ".partial-x", "模型"} {
		if c := save(t, s, name, 1, SaveOptions{}); must(ParsePath(c.Path.String()))(t) != training(name) {
			t.Errorf("%q does not read back", name)
		}
	}
	assertFolders(t, reopen(t, s), 5)
}

func TestLimitsForgetOnlyWhatHoldsNoWeights(t *testing.T) {
	s := openWithRun(t)
	s.limits = limits{sessions: 1, runs: 2, checkpoints: 2}
	save(t, s, "a", 1, SaveOptions{})
	for _, id := range []string{"old", "young"} {
		check(t, errors.Join(s.AddSession(alice, Session{ID: id}), s.AddRun(alice, Run{ID: id})))
	}
	must(s.SaveState(alice, Path{"young", Training, "a"}, stateAt(t, 1), SaveOptions{}))(t)
	assertCause(t, s.AddRun(alice, Run{ID: "third"}), ErrLimit)
	assertCause(t, errorOf(s.SaveState(alice, training("b"), stateAt(t, 1), SaveOptions{})), ErrLimit)
	save(t, s, "a", 2, SaveOptions{Overwrite: true})
	check(t, s.AddRun(bob, Run{ID: "of bob"}))
	assertCause(t, s.AddRun(bob, Run{ID: "wordy", Metadata: map[string]string{"a": strings.Repeat("x", maxMetadataBytes)}}), ErrLimit)

	s = reopen(t, s)
	if runs, sessions := s.Runs(alice), s.Sessions(alice); len(runs) != 2 || runs[1].ID != runID || len(sessions) != 1 || sessions[0].ID != "young" {
		t.Errorf("got %+v and %+v", runs, sessions)
	}
}

func TestAnArchiveIsAPEFTFolder(t *testing.T) {
	s := openWithRun(t)
	c := save(t, s, "a", 1, SaveOptions{})
	var exported bytes.Buffer
	check(t, s.Export(&exported, c.Path, c.Folder, ""))
	dir, archive := t.TempDir(), tar.NewReader(&exported)
	for _, want := range []string{"adapter_config.json", "adapter_model.safetensors", "checkpoint_complete"} {
		if got := must(archive.Next())(t).Name; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
		check(t, os.WriteFile(filepath.Join(dir, want), must(io.ReadAll(archive))(t), 0o666))
	}
	assertCause(t, errorOf(archive.Next()), io.EOF)
	for _, folder := range []string{dir, s.folder(c.Folder)} {
		if !slices.Equal(must(lora.Read(folder, tinyBase().Sites))(t).Values, stateAt(t, 1).Weights.Values) {
			t.Errorf("%s holds other weights", folder)
		}
	}
	assertCause(t, s.Export(io.Discard, c.Path, c.Folder, "optimizer.safetensors"), ErrNotFound)
}

func TestEncryptedWeightsLeaveOnlyEncrypted(t *testing.T) {
	s, identity := openWithRun(t), must(age.GenerateX25519Identity())(t)
	p, w := Path{runID, External, "a"}, stateAt(t, 1).Weights
	err := errorOf(s.SaveWeights(alice, p, w, SaveOptions{Recipients: []string{identity.String()}}))
	if !errors.Is(err, ErrInvalid) || strings.Contains(err.Error(), identity.String()) {
		t.Errorf("a private key gave %v", err)
	}
	c := must(s.SaveWeights(alice, p, w, SaveOptions{Recipients: []string{identity.Recipient().String()}}))(t)
	var exported bytes.Buffer
	check(t, s.Export(&exported, p, c.Folder, "adapter_model.safetensors.age"))
	got := must(io.ReadAll(must(age.Decrypt(&exported, identity))(t)))(t)
	if !bytes.Equal(got, must(os.ReadFile(filepath.Join(s.folder(c.Folder), "adapter_model.safetensors")))(t)) {
		t.Error("the decrypted file differs")
	}
	assertCause(t, s.Export(io.Discard, p, c.Folder, "adapter_model.safetensors"), ErrNotFound)
	assertCause(t, s.Export(io.Discard, p, c.Folder, ""), ErrInvalid)
}
