package checkpoint

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type failer interface {
	Helper()
	Fatal(...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t failer, dir string, step int) {
	check(t, Write(dir, step, fmt.Sprint("state ", step), func(folder string) error {
		return os.WriteFile(filepath.Join(folder, "weights"), fmt.Append(nil, "weights ", step), 0o666)
	}))
}

// damage removes, cuts, extends or alters one file. The version's digit is left to another test.
func damage(t *rapid.T, folder string) {
	path := filepath.Join(folder, rapid.SampledFrom([]string{"weights", headerFile, sumsFile}).Draw(t, "file"))
	content, err := os.ReadFile(path)
	check(t, err)
	at := rapid.IntRange(0, len(content)-1).Filter(func(at int) bool {
		return !strings.HasSuffix(strings.TrimSpace(string(content[:at])), `"version":`)
	}).Draw(t, "at")
	switch rapid.SampledFrom([]string{"remove", "cut", "extend", "flip"}).Draw(t, "damage") {
	case "remove":
		check(t, os.Remove(path))
		return
	case "cut":
		content = content[:at]
	case "extend":
		content = append(content, 0)
	case "flip":
		content[at] ^= 0x80 >> rapid.IntRange(0, 7).Draw(t, "bit")
	}
	check(t, os.WriteFile(path, content, 0o666))
}

func TestTheNewestUndamagedCheckpointIsFound(t *testing.T) {
	check(t, flag.Set("rapid.seed", "1"))
	whole := t.TempDir()
	steps := []int{2, 9, 10, 100}
	for _, step := range steps {
		write(t, whole, step)
	}
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		check(t, errors.Join(err, os.CopyFS(dir, os.DirFS(whole))))
		good, passedOver := 0, 0
		for _, step := range steps {
			if passedOver++; rapid.Bool().Draw(t, "intact") {
				good, passedOver = step, 0
			} else {
				damage(t, Folder(dir, step))
			}
		}
		found, err := Newest[string](dir)
		check(t, err)
		if found.Step != good || len(found.Damaged) != passedOver || good > 0 && found.State != fmt.Sprint("state ", good) {
			t.Fatalf("got %+v, want step %d after %d damaged ones", found, good, passedOver)
		}
	})
}

func TestAFailedWriteLeavesNothingAndNoneOverwrites(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, 1)
	failure := errors.New("full")
	if err := Write(dir, 2, "", func(string) error { return failure }); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	if err := Write(dir, 1, "other", func(string) error { return nil }); err == nil {
		t.Error("step 1 was overwritten")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("got %v", entries)
	}
}

func TestARenamedCheckpointIsDamaged(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, 1)
	check(t, os.Rename(Folder(dir, 1), Folder(dir, 5)))
	if found, err := Newest[string](dir); err != nil || found.Step != 0 || len(found.Damaged) != 1 {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestPruneTouchesOnlyCheckpoints(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"step-1", "step-2", "step-3", "step-10", "step-11", "step-04", "step-5.damaged", "6"} {
		check(t, os.Mkdir(filepath.Join(dir, name), 0o777))
	}
	check(t, Prune(dir, 2, func(step int) bool { return step == 2 }))
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	for i := range left {
		left[i] = filepath.Base(left[i])
	}
	if want := []string{"6", "step-04", "step-10", "step-11", "step-2", "step-5.damaged"}; !slices.Equal(left, want) {
		t.Errorf("got %v, want %v", left, want)
	}
}

func FuzzSums(f *testing.F) {
	sum := strings.Repeat("0f", 32)
	f.Add(sum + "  a.bin\n" + sum + "  checkpoint.json\n")
	f.Add(sum + "  ../checkpoint.json\n")
	f.Fuzz(func(t *testing.T, text string) {
		names, sums, err := parseSums(text)
		if err != nil {
			return
		}
		var again string
		for i, name := range names {
			if !filepath.IsLocal(name) || filepath.Base(name) != name {
				t.Fatalf("%q leads out of the folder", name)
			}
			again += sums[i] + "  " + name + "\n"
		}
		if again != text {
			t.Fatalf("read as %q", again)
		}
	})
}
