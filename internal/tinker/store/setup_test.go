package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"lockstep/lora"
)

const (
	alice = "tml-key-of-alice"
	bob   = "tml-key-of-bob"
	runID = "first:train:0"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must wraps a call that returns a value and an error: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func errorOf(_ any, err error) error { return err }

func assertCause(t testing.TB, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) {
		t.Errorf("got %v, want that something %v", err, cause)
	}
}

func tinyBase() Base {
	return Base{Name: "tiny", Digest: "0123", Sites: []lora.Site{
		{{Name: "model.layers.0.self_attn.q_proj", In: 4, Out: 6}},
		{{Name: "model.layers.0.mlp.down_proj", In: 3, Out: 4}},
		{{Name: lora.Head, In: 4, Out: 5}},
	}}
}

// stateAt returns a state of rank 2 on attention and the head, whose every value follows from the step.
func stateAt(t testing.TB, step int) *lora.State {
	var vectors [3]*lora.Weights
	for v := range vectors {
		vectors[v] = must(lora.New(tinyBase().Sites, lora.Config{Rank: 2, Alpha: 32, Targets: []string{"q_proj", lora.Head}}))(t)
		for site, projections := range tinyBase().Sites {
			a, b := vectors[v].Factors(projections[0].Name)
			fill(a, projections[0].In, 1000*step+300*v+100*site)
			fill(b, projections[0].Out, 1000*step+300*v+100*site+50)
		}
	}
	return &lora.State{Weights: vectors[0], Moment1: vectors[1].Values, Moment2: vectors[2].Values, Steps: step}
}

// fill counts up through a factor of rank 2, if there is one, and leaves out the padding of its rows.
func fill(factor []float32, columns, first int) {
	for i := range min(len(factor), 2*columns) {
		factor[i/columns*len(factor)/2+i%columns] = float32(first+i) / 7
	}
}

func assertState(t testing.TB, got *lora.State, step int) {
	t.Helper()
	want := stateAt(t, step)
	if got.Steps != step || !slices.Equal(got.Weights.Values, want.Weights.Values) || got.Weights.Layout.Scale != 16 ||
		!slices.Equal(got.Moment1, want.Moment1) || !slices.Equal(got.Moment2, want.Moment2) {
		t.Errorf("got a state of step %d that is not what was saved at step %d", got.Steps, step)
	}
}

func open(t testing.TB, dir string) *Store {
	t.Helper()
	s := must(Open(dir, tinyBase()))(t)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func reopen(t testing.TB, s *Store) *Store {
	t.Helper()
	check(t, s.Close())
	return open(t, s.dir)
}

// openWithRun returns a new store where alice has a run.
func openWithRun(t testing.TB) *Store {
	s := open(t, filepath.Join(t.TempDir(), "state"))
	check(t, s.AddRun(alice, Run{ID: runID, Session: "first", Rank: 2}))
	return s
}

func training(name string) Path { return Path{runID, Training, name} }

func save(t testing.TB, s *Store, name string, step int, o SaveOptions) Checkpoint {
	t.Helper()
	return must(s.SaveState(alice, training(name), stateAt(t, step), o))(t)
}

func assertFolders(t testing.TB, s *Store, want int) {
	t.Helper()
	if got := must(os.ReadDir(filepath.Join(s.dir, weightsDir)))(t); len(got) != want {
		t.Errorf("the weights are %v, want %d folders", got, want)
	}
}

// contents returns every file under dir, by its path.
func contents(t testing.TB, dir string) map[string]string {
	files := map[string]string{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(must(os.ReadFile(path))(t))
		}
		return err
	}))
	return files
}
