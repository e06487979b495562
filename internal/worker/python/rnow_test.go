//go:build rnow

package python_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/outline"
	"lockstep/internal/worker"
)

// A function is generated source. Its twin differs only where we correct rnow on purpose:
//   - `A | B` means Union[A, B]; rnow takes it for a string, and refuses it as a result.
//   - A parameter of type ToolArgs gets one under any name; rnow knows it by the name args alone.
type function struct{ Name, Source, Twin string }

// cases is what testdata/generate.py prints, and observed what testdata/observe.py does.
type cases struct {
	Head, File, Scorers string
	Tools, Rewards      []function
	Rows                []string
	path                string
}

type observed struct {
	IsOurs    bool `json:"is_ours"`
	IsOld     bool `json:"is_old"`
	Functions map[string]definition
	Responses []string
	Totals    []float64
}

type definition struct {
	Error                 string
	Precondition, Sandbox bool
	Timeout               float64
	Description, Schema   string
	Calls                 []string
}

func TestRnowAgreesOnGeneratedFunctions(t *testing.T) {
	// An odd seed postpones the annotations.
	for seed, version := range []string{"0.4.37", "0.4.37", "0.2.4", "0.2.4"} {
		t.Run(fmt.Sprint(version, "/", seed), func(t *testing.T) {
			c := generate(t, seed, version)
			want := observeTheirs(t, c, version, "twin")
			t.Run("API", func(t *testing.T) { compareAPI(t, c, want) })
			t.Run("corrections", func(t *testing.T) { countCorrections(t, c, want, observeTheirs(t, c, version, "source")) })
			t.Run("outline", func(t *testing.T) { compareOutline(t, c, want) })
			t.Run("worker", func(t *testing.T) { compareWorker(t, c, want) })
			t.Run("totals", func(t *testing.T) { compareTotals(t, c, want.Totals) })
		})
	}
}

func compareAPI(t *testing.T, c cases, want observed) {
	var got observed
	decodeOutput(t, withOurAPI(t, rnowPython(t), "testdata/observe.py", c.path, "source"), &got)
	if !got.IsOurs {
		t.Fatal("our modules were not the ones observed")
	}
	for _, f := range slices.Concat(c.Tools, c.Rewards) {
		if !reflect.DeepEqual(got.Functions[f.Name], want.Functions[f.Name]) {
			t.Errorf("%s\n got %+v\nwant %+v", f.Source, got.Functions[f.Name], want.Functions[f.Name])
		}
	}
	if !slices.Equal(got.Responses, want.Responses) {
		t.Errorf("get_response:\n got %q\nwant %q", got.Responses, want.Responses)
	}
	if !slices.Equal(got.Totals, want.Totals) {
		t.Errorf("compute_total_reward:\n got %v\nwant %v", got.Totals, want.Totals)
	}
}

// countCorrections makes sure that the cases are of all kinds, and that most need no twin.
func countCorrections(t *testing.T, c cases, twins, sources observed) {
	equal, corrected, refused := 0, 0, 0
	for _, f := range slices.Concat(c.Tools, c.Rewards) {
		switch twin := twins.Functions[f.Name]; {
		case twin.Error != "":
			refused++
		case reflect.DeepEqual(twin, sources.Functions[f.Name]):
			equal++
		default:
			corrected++
		}
	}
	t.Logf("%d functions as in rnow, %d corrected, %d refused by both", equal, corrected, refused)
	if equal < 200 || corrected == 0 || refused < 20 {
		t.Error("the generator has lost its range")
	}
}

func compareOutline(t *testing.T, c cases, want observed) {
	dir := writeFiles(t, map[string]string{c.File: c.Head + join(c.Tools), "rewards.py": c.Head + join(c.Rewards)})
	o, err := outline.Read(t.Context(), rnowPython(t), dir, c.File)
	if err != nil {
		t.Fatal(err)
	}
	found := map[string]outline.Function{}
	for _, f := range slices.Concat(o.Tools.List, o.Rewards.List) {
		found[f.Name] = f
	}
	for _, f := range slices.Concat(c.Tools, c.Rewards) {
		expected := want.Functions[f.Name]
		isRefused := slices.ContainsFunc(o.Problems, func(p outline.Problem) bool { return strings.Contains(p.Text, f.Name+":") })
		if isRefused != (expected.Error != "") {
			t.Errorf("%s\nrefused: %v, but by rnow: %q", f.Source, isRefused, expected.Error)
		}
		g := found[f.Name]
		got := definition{"", g.Precondition, g.Sandbox, g.Timeout, g.Description, string(g.Parameters), expected.Calls}
		if !isRefused && (!g.Exact || !reflect.DeepEqual(got, expected)) {
			t.Errorf("%s\n got %+v, exact: %v\nwant %+v", f.Source, got, g.Exact, expected)
		}
	}
}

func compareWorker(t *testing.T, c cases, want observed) {
	valid := slices.DeleteFunc(slices.Clone(c.Tools), func(f function) bool { return want.Functions[f.Name].Error != "" })
	dir := writeFiles(t, map[string]string{c.File: c.Head + join(valid)})
	pool, err := worker.Start(t.Context(), worker.Options{Dir: dir, Python: rnowPython(t), ToolsFile: c.File, SkipRewards: true})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	if len(pool.Tools()) != len(valid) {
		t.Fatalf("got %d tools, want %d", len(pool.Tools()), len(valid))
	}
	for i, got := range pool.Tools() {
		expected := want.Functions[valid[i].Name]
		if got.Description != expected.Description || compact(t, got.Parameters) != compact(t, []byte(expected.Schema)) {
			t.Errorf("%s\n got %q %s\nwant %+v", valid[i].Source, got.Description, got.Parameters, expected)
		}
	}
}

// rnowPython runs our side too, which shows that our modules win over an installed rnow.
func rnowPython(t *testing.T) string {
	t.Helper()
	python := os.Getenv("LOCKSTEP_RNOW_PYTHON")
	if python == "" || os.Getenv("LOCKSTEP_RNOW_OLD") == "" {
		t.Fatal("set LOCKSTEP_RNOW_PYTHON and LOCKSTEP_RNOW_OLD")
	}
	return python
}

func generate(t *testing.T, seed int, version string) cases {
	t.Helper()
	var raw json.RawMessage
	decodeOutput(t, exec.Command(rnowPython(t), "testdata/generate.py", fmt.Sprint(seed), version), &raw)
	c := cases{path: filepath.Join(writeFiles(t, map[string]string{"cases.json": string(raw)}), "cases.json")}
	if err := json.Unmarshal(raw, &c); err != nil {
		t.Fatal(err)
	}
	return c
}

func observeTheirs(t *testing.T, c cases, version, side string) (seen observed) {
	t.Helper()
	command := exec.Command(rnowPython(t), "-B", "testdata/observe.py", c.path, side)
	isOld := version == "0.2.4"
	if isOld {
		command.Env = append(os.Environ(), "PYTHONPATH="+os.Getenv("LOCKSTEP_RNOW_OLD"))
	}
	decodeOutput(t, command, &seen)
	if seen.IsOurs || seen.IsOld != isOld {
		t.Fatalf("the package observed is not rnow %s", version)
	}
	return seen
}

func decodeOutput(t *testing.T, command *exec.Cmd, into any) {
	t.Helper()
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, into)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
}

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func join(functions []function) string {
	var text strings.Builder
	for _, f := range functions {
		text.WriteString(f.Source)
	}
	return text.String()
}

func compact(t *testing.T, text []byte) string {
	t.Helper()
	var result bytes.Buffer
	if err := json.Compact(&result, text); err != nil {
		t.Fatal(err)
	}
	return result.String()
}
