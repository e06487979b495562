package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// header is one line, so that the code after it starts on line 2.
const header = "import os, sys, time, subprocess, asyncio; from rnow.core import reward, tool, RewardArgs, ToolArgs, get_response\n"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeProject(t *testing.T, source string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "site-packages", "my projé") // none of which may hide a position
	must(t, os.MkdirAll(dir, 0o777))
	must(t, os.WriteFile(filepath.Join(dir, File), []byte(source), 0o666))
	return dir
}

func start(t testing.TB, o Options) *Pool {
	t.Helper()
	pool, err := Start(t.Context(), o)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func callWith(ctx context.Context, pool *Pool, name, reply string) (float64, error) {
	messages, err := json.Marshal([]map[string]string{{"role": "assistant", "content": reply}})
	if err != nil {
		return 0, err
	}
	return pool.Call(ctx, Call{Name: name, Messages: messages})
}

func wantScore(t *testing.T, pool *Pool, name, reply string, want float64) {
	t.Helper()
	if got, err := callWith(t.Context(), pool, name, reply); err != nil || got != want {
		t.Errorf("%s(%.60q) = %v, %v; want %v", name, reply, got, err, want)
	}
}

func wantError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one containing %q", err, want)
	}
}

// evaluate lets each test case be a Python expression. The eval is on line 4.
const evaluate = header + `@reward
def evaluate(args: RewardArgs, messages: list) -> float:
    return eval(get_response(messages))
`

func TestAFailureCostsOneScore(t *testing.T) {
	dir := writeProject(t, evaluate)
	pool := start(t, Options{Dir: dir, Size: 1, Secrets: map[string]string{"KEY": "hunter2hunter2"}})
	for expression, want := range map[string]string{
		"1 / 0":                         "rewards.py:4: ZeroDivisionError: division by zero",
		"sys.exit(2)":                   "rewards.py:4: SystemExit: 2",
		"os._exit(3)":                   "rewards.py:2: the Python process ended (exit status 3)",
		"os.kill(os.getpid(), 9)":       "rewards.py:2: the Python process ended (signal: killed)",
		"input()":                       "rewards.py:4: EOFError",
		"float('nan')":                  "rewards.py:2: ValueError: returned nan",
		"-float('inf')":                 "returned -inf",
		"None":                          "returned None",
		"'1'":                           "returned '1'",
		"[1]":                           "returned [1]",
		"10 ** 400":                     "OverflowError",
		"os.write(4, b'noise\\n')":      "carries its replies",
		"{}[args.secrets['KEY']]":       "KeyError: '[secret]'",
		"sys.exit('a\\x1b[2J\\nb')":     "SystemExit: a [2J b",
		"sys.exit('x' * 10 ** 7 + '!')": "xxx",
	} {
		_, err := callWith(t.Context(), pool, "evaluate", expression)
		wantError(t, err, want)
		wantScore(t, pool, "evaluate", "0.5", 0.5)
	}
}

func TestWhatRewardsMayDo(t *testing.T) {
	dir := writeProject(t, evaluate+"import helper, threading, fractions\nprint('imported')\n")
	must(t, os.WriteFile(filepath.Join(dir, "helper.py"), []byte("VALUE = 7"), 0o666))
	must(t, os.WriteFile(filepath.Join(dir, "base64.py"), []byte("raise SystemExit('shadowed')"), 0o666))
	var output bytes.Buffer
	pool := start(t, Options{Dir: dir, Output: &output, Secrets: map[string]string{"FROM_FILE": "3"}})
	for expression, want := range map[string]float64{
		"True":                                    1,
		"-2":                                      -2,
		"0.1 + 0.2":                               0.30000000000000004,
		"fractions.Fraction(1, 4)":                0.25,
		"helper.VALUE":                            7,
		"len(open('helper.py').read())":           9,
		"len(sys.stdin.read())":                   0,
		"print('{é}' * 100000) or 1":              1,
		"os.system('echo child >&2')":             0,
		"int(os.getenv('FROM_FILE'))":             3,
		"len(args.metadata)":                      0,
		"asyncio.sleep(0, 5)":                     5,
		"asyncio.run(asyncio.sleep(0, 6))":        6,
		"len('" + strings.Repeat("é", 1e6) + "')": 1e6,
		"threading.current_thread() is threading.main_thread()": 1,
	} {
		wantScore(t, pool, "evaluate", expression, want)
	}
	pool.Close()
	for _, printed := range []string{"imported\n", "{é}{é}\n", "child\n"} {
		if !strings.Contains(output.String(), printed) {
			t.Errorf("the output lacks %q", printed)
		}
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != 3 {
		t.Errorf("the project now holds %v (%v)", entries, err)
	}
}

func TestImportErrorsNameFileAndLine(t *testing.T) {
	for source, want := range map[string]string{
		"def broken(:\n":             "rewards.py:2: SyntaxError",
		"\nimport not_installed\n":   "rewards.py:3: ModuleNotFoundError: No module named 'not_installed' (list it in requirements.txt",
		"import helper\n":            "helper.py:2: NameError",
		"@reward\ndef f(one): ...\n": "TypeError: reward f",
		"@reward(timeout=0)\ndef f(a: RewardArgs, m: list) -> float: ...": "timeout is 0",
		"os._exit(7)\n": "exit status 7",
	} {
		dir := writeProject(t, header+source)
		must(t, os.WriteFile(filepath.Join(dir, "helper.py"), []byte("\nundefined"), 0o666))
		_, err := Start(t.Context(), Options{Dir: dir})
		wantError(t, err, want)
	}
}

func TestSourceHoweverSaved(t *testing.T) {
	crlf := strings.ReplaceAll(evaluate, "\n", "\r\n")
	utf16 := "\xff\xfe" + strings.Join(strings.Split(crlf, ""), "\x00") + "\x00"
	for _, source := range []string{"\uFEFF" + crlf, utf16} {
		wantScore(t, start(t, Options{Dir: writeProject(t, source)}), "evaluate", "1", 1)
	}
}

func TestAReplacementRunsTheTextFromTheStart(t *testing.T) {
	dir := writeProject(t, evaluate)
	pool := start(t, Options{Dir: dir})
	must(t, os.WriteFile(filepath.Join(dir, File), []byte("half edited ("), 0o666))
	_, err := callWith(t.Context(), pool, "evaluate", "os._exit(0)")
	wantError(t, err, "exit status 0")
	wantScore(t, pool, "evaluate", "1", 1)
}

func TestAnInterpreterThatDoesNotStart(t *testing.T) {
	python := filepath.Join(t.TempDir(), "python")
	must(t, os.WriteFile(python, []byte("#!/bin/sh\necho no such version >&2; exit 1"), 0o777))
	_, err := Start(t.Context(), Options{Dir: writeProject(t, evaluate), Python: python})
	wantError(t, err, "did not start (exit status 1): no such version")
	wantError(t, err, "LOCKSTEP_PYTHON chooses another")
	if !errors.Is(err, ErrUnavailable) {
		t.Errorf("%v is not ErrUnavailable", err)
	}
}

func TestAWrapperMayPrintBeforePythonStarts(t *testing.T) {
	python := filepath.Join(t.TempDir(), "python")
	must(t, os.WriteFile(python, []byte("#!/bin/sh\necho welcome; printf unfinished; exec python3 \"$@\""), 0o777))
	wantScore(t, start(t, Options{Dir: writeProject(t, evaluate), Python: python}), "evaluate", "1", 1)
}
