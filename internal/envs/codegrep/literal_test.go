package codegrep

import (
	"slices"
	"strings"
	"testing"

	"lockstep/internal/jsonfile"
)

func TestTargetsAreReadAsPythonReadsThem(t *testing.T) {
	var want map[string][]string
	must(t, jsonfile.Read("testdata/literals.json", &want))
	for text, paths := range want {
		if got, err := targetFiles(text); err != nil || !slices.Equal(got, paths) {
			t.Errorf("%s gives %q, %v; want %q", text, got, err, paths)
		}
	}
	for _, text := range []string{"", "[]", "a.py", "['a'", "['a", `['a\`, "['a'] + x", "[,]", "[1]", "[()]", "[open('a')]", strings.Repeat("[", 1e6)} {
		if got, err := targetFiles(text); err == nil {
			t.Errorf("%.20s gives %q", text, got)
		}
	}
}

// FuzzAnswer checks that no answer scores outside 0 to 1.
func FuzzAnswer(f *testing.F) {
	f.Add(`<file-list>[('a', None), "./a", 'b\x41']</file-list>`)
	f.Add("a\na\n./b\n")
	f.Add(`{'a': set()}`)
	f.Fuzz(func(t *testing.T, text string) {
		list, _ := tagged(text)
		for _, files := range [][]string{listIn(text), listIn(list)} {
			if score := f1(files, []string{"a", "b"}); !(score >= 0 && score <= 1) {
				t.Errorf("%q scores %v", files, score)
			}
		}
	})
}
