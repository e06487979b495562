package metrics

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestRewind(t *testing.T) {
	const one, two, three = `{"step":1}` + "\n", `{"step":2}` + "\n", `{"step":3}` + "\n"
	for name, c := range map[string]struct {
		file, marked, now, want string
		edited                  bool
	}{
		"later lines go":            {StepsFile, one + two, one + two + three + `{"st`, one + two, false},
		"a log that began later":    {EvalsFile, "", two + three, "", false},
		"an emptied log":            {EpisodesFile, one + two, "", "", true},
		"a line was removed":        {StepsFile, one + two, two + three + three, two, true},
		"cut inside a line":         {StepsFile, one + two, one + `{"st`, one, true},
		"the step's own evaluation": {EvalsFile, one, " " + one + two, " " + one, true},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, c.file)
		if err := os.WriteFile(path, []byte(c.marked), 0o666); err != nil {
			t.Fatal(err)
		}
		marks, err := Ends(dir)
		if err != nil || os.WriteFile(path, []byte(c.now), 0o666) != nil {
			t.Fatal(name, err)
		}
		edited, err := Rewind(dir, 2, marks)
		if got, _ := os.ReadFile(path); err != nil || string(got) != c.want || slices.Contains(edited, c.file) != c.edited {
			t.Errorf("%s: got %q, edited %v, %v", name, got, edited, err)
		}
	}
}
