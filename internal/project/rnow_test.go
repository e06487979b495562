//go:build rnow

package project

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func rnowPython(t *testing.T, args ...string) []byte {
	t.Helper()
	python := exec.Command(os.Getenv("LOCKSTEP_RNOW_PYTHON"), append([]string{"-B"}, args...)...)
	python.Stderr = os.Stderr
	output, err := python.Output()
	if err != nil {
		t.Fatalf("LOCKSTEP_RNOW_PYTHON must be a Python with rnow 0.4.37: %v", err)
	}
	return output
}

// rnowPackages returns the folder of each published version.
func rnowPackages(t *testing.T) map[string]string {
	t.Helper()
	old := filepath.Join(os.Getenv("LOCKSTEP_RNOW_OLD"), "rnow")
	if !isFolder(old) {
		t.Fatal("LOCKSTEP_RNOW_OLD must be a folder that holds the package of rnow 0.2.4")
	}
	origin := rnowPython(t, "-c", "import importlib.util; print(importlib.util.find_spec('rnow').origin)")
	return map[string]string{"0.2.4": old, "0.4.37": filepath.Dir(strings.TrimSpace(string(origin)))}
}

func TestRnowTemplatesLoad(t *testing.T) {
	withoutRows := map[string]string{"0.2.4/new": "the file has no rows", "0.4.37/first-rl": "train.jsonl does not exist"}
	for version, folder := range rnowPackages(t) {
		configs, err := filepath.Glob(filepath.Join(folder, "templates", "*", "config.yml"))
		must(t, err)
		wantEqual(t, len(configs), map[string]int{"0.2.4": 9, "0.4.37": 13}[version])
		for _, config := range configs {
			dir := filepath.Dir(config)
			name := version + "/" + filepath.Base(dir)
			t.Run(name, func(t *testing.T) {
				p, err := Load(dir, Options{})
				if want := withoutRows[name]; want != "" {
					wantProblems(t, err, want)
					return
				}
				must(t, err)
				compareRows(t, p)
				if _, err := os.Stat(filepath.Join(dir, "env.py")); err == nil {
					wantEqual(t, p.ToolsFile, "env.py")
				}
			})
		}
	}
}

// compareRows checks every row against what Python reads and substitutes. The one difference in the
// published rows is that the $$ of LaTeX stays.
func compareRows(t *testing.T, p *Project) {
	t.Helper()
	const script = `
import json, string, sys
def texts(row):
    names = row.get("metadata", {}) | row.get("variables", {})
    contents = [m["content"] for m in row.get("messages", [])]
    return [row.get("text", "")] + [c if "$$" in c else string.Template(c).safe_substitute(names) for c in contents]
print(json.dumps({n: texts(json.loads(line)) for n, line in enumerate(open(sys.argv[1], encoding="utf-8"), 1) if line.strip()}))`
	var want map[int][]string
	must(t, json.Unmarshal(rnowPython(t, "-c", script, p.Config.Data.TrainFile), &want))
	wantEqual(t, p.Train.Len()+p.Eval.Len(), len(want))
	for row, err := range p.Rows() {
		must(t, err)
		got := []string{row.Text}
		for _, m := range row.Messages {
			got = append(got, m.Content)
		}
		wantEqual(t, got, want[row.Line])
	}
}

// A verdict is what rnow's models make of a configuration with one key set, or left at its default.
type verdict struct {
	Key, Given string
	Config     json.RawMessage
	Accepted   bool
	Value      any
}

// knownDifferences are patterns for "version key=given", each with its reason.
func knownDifferences() map[string]string {
	return map[string]string{
		`(batch_size|group_size|qlora_rank)=200`:         "no hosted caps",
		`(qlora_alpha|_timeout)=2.5`:                     "fractions are allowed",
		`max_billing=(-1|0|much)`:                        "not read at all",
		`eval_id=default`:                                "an eval may be local",
		`val_split=1$`:                                   "it would leave nothing to train on",
		`evals.pass1=False`:                              "there is no stored eval to inherit another k from",
		`0.2.4 .*(save|eval)_step=-1`:                    "0.4.37's way to say never",
		`0.4.37 .*save_step=0`:                           "0.2.4's way to say each epoch",
		`0.2.4 .*(max_tokens|_chars|_step)=default`:      "a file does not say its version, so the defaults are 0.4.37's",
		`0.4.37 (evals.name|project_name)=Qwen/Qwen3-8B`: "names are made safe for files",
		`0.2.4 project_name=Qwen/Qwen3-8B`:               "likewise",
	}
}

func TestRnowKeysAndDefaultsAgree(t *testing.T) {
	script, err := filepath.Abs("testdata/ask_rnow.py")
	must(t, err)
	packages, unseen := rnowPackages(t), knownDifferences()
	enter(t, nil)
	for version, folder := range packages {
		var verdicts []verdict
		must(t, json.Unmarshal(rnowPython(t, script, folder), &verdicts))
		t.Logf("%s: %d configurations", version, len(verdicts))
		for _, v := range verdicts {
			name, difference := fmt.Sprintf("%s %s=%s", version, v.Key, v.Given), v.differs(t)
			known := false
			for pattern := range knownDifferences() {
				if regexp.MustCompile(pattern).MatchString(name) && difference != "" {
					known = true
					delete(unseen, pattern)
				}
			}
			if difference != "" && !known {
				t.Errorf("%s: %s", name, difference)
			}
		}
	}
	wantEqual(t, unseen, map[string]string{})
}

func (v verdict) differs(t *testing.T) string {
	t.Helper()
	must(t, os.WriteFile("config.json", v.Config, 0o666))
	var problems Problems
	s, err := readSettings(".", Options{ConfigFile: "config.json"}, &problems)
	must(t, err)
	c := s.config(".")
	if err := problems.Err(); (err == nil) != v.Accepted {
		return fmt.Sprintf("rnow accepts it: %v, and our error is %v", v.Accepted, err)
	}
	if !v.Accepted {
		return ""
	}
	if got, want := v.values(t, c); !reflect.DeepEqual(got, want) {
		return fmt.Sprintf("got %v, want %v", got, want)
	}
	return ""
}

// values returns our value of the key and rnow's, in one form. Labels and hosted keys have none.
func (v verdict) values(t *testing.T, c Config) (got, want any) {
	t.Helper()
	section, leaf, _ := strings.Cut(v.Key, ".")
	number, _ := v.Value.(float64)
	switch {
	case v.Value == nil && (section == "evals" || leaf == "qlora_alpha"), v.Key == "project_name" && v.Value == "":
		return nil, nil // each side derives it later
	case regexp.MustCompile(`_id$|description|dataset_name|billing|model\.(name|_|resolved)`).MatchString(v.Key):
		return nil, nil
	case strings.HasSuffix(leaf, "_timeout"):
		return marshalled(t, c, v.Key+"_ns"), number * 1e9
	case strings.HasSuffix(leaf, "_mode"):
		return []bool{c.Rollout.Thinking != nil, c.Rollout.Effort != ""},
			[]bool{v.Value != nil, v.Value != nil && v.Value != "disabled" && v.Value != "none"}
	case leaf == "mcp_url":
		return strings.Join(c.Rollout.MCP, " "), strings.Trim(strings.TrimPrefix(fmt.Sprint(v.Value), "<nil>"), "[]")
	case leaf == "save_step":
		return c.Trainer.SaveStep, stepsOf(number)
	case leaf == "eval_step":
		return append(c.Evals, Eval{})[0].Step, stepsOf(number)
	case strings.HasPrefix(leaf, "pass"):
		return v.pass(c.Evals[0].Passes, leaf)
	case section == "evals":
		return marshalled(t, c.Evals[0], leaf), v.Value
	}
	return marshalled(t, c, v.Key), cmp.Or(v.Value, any(0.0))
}

func (v verdict) pass(passes []Pass, leaf string) (got, want any) {
	for _, pass := range passes {
		switch name := fmt.Sprint("pass", pass.K); leaf {
		case name:
			return true, v.Value
		case name + "_temp":
			return pass.Temperature, v.Value
		}
	}
	return false, v.Value == true // a k that is off has no temperature
}

// stepsOf turns rnow's -1 for never and 0 for each epoch into ours.
func stepsOf(number float64) int {
	if number == 0 {
		return EachEpoch
	}
	return max(int(number), 0)
}

func marshalled(t *testing.T, value any, key string) any {
	t.Helper()
	encoded, err := json.Marshal(value)
	must(t, err)
	value = nil
	must(t, json.Unmarshal(encoded, &value))
	for name := range strings.SplitSeq(key, ".") {
		value = value.(map[string]any)[name]
	}
	return value
}
