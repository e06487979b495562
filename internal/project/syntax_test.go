package project

import (
	"fmt"
	"strings"
	"testing"
)

// readConfig reads a configuration alone, without files or rows.
func readConfig(name, text string, overrides ...string) (Config, error) {
	var problems Problems
	s, err := parseSettings(name, strings.NewReader(text), overrides, &problems)
	if err != nil {
		return Config{}, err
	}
	c := s.config("demo")
	return c, problems.Err()
}

func TestBrokenYAMLNamesTheLineAtFault(t *testing.T) {
	// The line at fault is marked with an arrow. Sound lines that span several stand before and after.
	const before = "# a comment\nx-a: [1,\n  2]\nx-b: \"one\n  two\"\nx-c: |\n  text\n  \twith a tab\n"
	const after = "\nx-y:\n  z: \"quoted\"\nx-z: 1\n"
	for broken, want := range map[string]string{
		"a:\n→\tb: 1":                   "the line is indented with a tab",
		"a:\n  b: 1\n→\tc: 1":           "the line is indented with a tab",
		"a:\n  b: 1\n→  \tc: 1":         "the line is indented with a tab",
		"a:\n→\u00a0\u00a0b: 1":         "the line is indented with non-breaking",
		"a:\n→  b:\u00a01\n  c: 2":      "a non-breaking space follows",
		"a:\n  b: 1\n→ c: 2":            "the line does not fit",
		"a:\n  b: 1\n→   c: 2":          "the line does not fit",
		"a:\n  - b: 1\n→  c: 2":         "the line does not fit",
		"a:\n  b: 1\n→  c: \"x\" y":     "the line does not fit",
		"→a: b: c":                      "the value holds a colon",
		"a:\n→  b:1\n\n  c: 2":          "expected `key: value`",
		"a:\n  b: 1\n→  c = 2\n  d: 3":  "expected `key: value`",
		"a:\n  b: 1\n→  c:2\n\n  d: 3":  "expected `key: value`",
		"a:\n→  b: \"open\n  c: 2":      "a quote opens here",
		"a:\n→  b: 'open\n  c: 2":       "a quote opens here",
		"a:\n→  b: [1, 2\n  c: 2":       "a [ or {",
		"→a: {b: 1,\n  c: 2":            "a [ or {",
		"a:\n→  b: \"C:\\models\\new\"": "a backslash in double quotes",
		"a:\n→  b: \"C:\\Users\"":       "a backslash in double quotes",
		"a:\n→  <<: *absent":            "the * names no anchor",
		"a:\n→  b: *.jsonl":             "a value that starts with punctuation",
		"a:\n→  b: @me":                 "a value that starts with punctuation",
		"a:\n→  b: \x1b[0m":             "the line holds a control character",
		"a:\n→  b: !include c.yml":      `the tag "!include"`,
		"→# caf\xe9":                    "the text is not UTF-8",
		"→<<<<<<< HEAD\na: 1\n=======":  "a merge conflict",
		"→```":                          "the line is Markdown's",
		"→---\na: 1":                    "a second YAML document",
	} {
		above, _, _ := strings.Cut(before+broken, "→")
		text := strings.Replace(before+broken+after, "→", "", 1)
		for _, end := range []string{"\n", "\r\n", "\r"} {
			_, err := readConfig("config.yml", strings.ReplaceAll(text, "\n", end))
			wantProblems(t, err, fmt.Sprintf("config.yml:%d: %s", 1+strings.Count(above, "\n"), want))
		}
	}
}

func TestUnreadableConfig(t *testing.T) {
	for text, want := range map[string]string{
		"":                     "config.yml is empty",
		"- a\n":                "config.yml:1: expected",
		"a:1\nb: 2\n":          "config.yml:1: expected `key: value`",
		"a: 'open\nb: 2\n":     "config.yml:1: a quote opens here",
		"```yaml\na: 1\n```\n": "config.yml:1: the line is Markdown's",
	} {
		_, err := readConfig("config.yml", text)
		wantProblems(t, err, want)
	}
	_, err := readConfig("config.json", "{\n\t\"a\": \"\\/\",\n\t\"b\": \"1\"\n\t\"c\": 2\n}\n")
	wantProblems(t, err, "config.json:4: not valid JSON")
}

func TestHarmlessFormsReadLikeThePlainOne(t *testing.T) {
	want, err := readConfig("config.yml", minimalConfig)
	must(t, err)
	for _, text := range []string{
		"---\n" + minimalConfig + "...\n",
		"%YAML 1.1\n---\n" + minimalConfig + "---\n",
		strings.ReplaceAll(minimalConfig, "\n", "\t\n\t\n\t# a comment\n"),
		strings.ReplaceAll(minimalConfig, ": ", ":\t"),
		strings.ReplaceAll(minimalConfig, "1", "!!float '1.0'"),
		"# joined with cat\n\uFEFF" + minimalConfig,
		"x-a: &a {seed: 0}\nx-b: &b {<<: *a, seed: 5, num_epochs: 7}\n" + minimalConfig + "  <<: [*a, *b]\n",
	} {
		got, err := readConfig("config.yml", text)
		must(t, err)
		wantEqual(t, got, want)
	}
}

func TestRepeatedKeysAreAmbiguousWhereverTheyAre(t *testing.T) {
	for text, want := range map[string]string{
		"data:\n  shuffle: no\n":                    `config.yml:8: "data" is already set at config.yml:2`,
		"trainer.num_epochs: 2\n":                   `config.yml:8: "trainer.num_epochs" is already set at config.yml:7`,
		"  <<:\n    seed: 1\n    seed: 2\n":         `config.yml:10: "trainer.seed" is already set at config.yml:9`,
		"  <<: {seed: 1}\n  <<: {seed: 2}\n":        "merge several with <<: [*a, *b]",
		"evals:\n- step: 1\n  name: a\n  name: b\n": `config.yml:11: "evals.0.name" is already set at config.yml:10`,
	} {
		_, err := readConfig("config.yml", minimalConfig+text)
		wantProblems(t, err, want)
	}
}

func TestConfigLimits(t *testing.T) {
	doubling := "x-0: &m0 {threads: 2}\n"
	for i := range 100 {
		doubling += fmt.Sprintf("x-%d: &m%[1]d {<<: [*m%d, *m%[2]d]}\n", i+1, i)
	}
	nested := func(depth int) string { return "x-a: " + strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	long := "x-a: &a " + strings.Repeat("a", maxConfigBytes/2) + "\n"
	for text, want := range map[string]string{
		doubling:                       "config.yml:18: with its aliases written out",
		long + "x-b: [*a, *a]":         "config.yml:9: with its aliases written out",
		"engine: &e {<<: *e}":          "config.yml:8: lists, sections and aliases are nested deeper than the limit of 32",
		nested(maxConfigDepth + 1):     "config.yml:8: lists, sections and aliases are nested",
		nested(20_000):                 "config.yml:8: lists, sections and aliases are nested",
		strings.Repeat("# pad\n", 5e4): "limit of 256 KiB",

		"evals: [" + strings.Repeat("{step: 1},", maxEvals+1) + "]": "limit of 100 entries",
	} {
		_, err := readConfig("config.yml", minimalConfig+text)
		wantProblems(t, err, want)
	}
	for _, text := range []string{long, nested(maxConfigDepth), "x-e: &e {step: 1}\nevals: [" + strings.Repeat("*e,", maxEvals) + "]"} {
		_, err := readConfig("config.yml", minimalConfig+text)
		must(t, err)
	}
}
