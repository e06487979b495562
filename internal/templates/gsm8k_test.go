package templates

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"lockstep/internal/project"
)

// problemLines holds what testdata/problems.parquet does.
const problemLines = `{"question": "Zoë has 3 \"big\" pears and buys 4. How many has she?", "answer": "3 + 4 = <<3+4=7>>7\n#### 7"}
{"question": "What is twice 600?", "answer": "2 * 600 = 1200\n#### 1,200"}
`

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func writeDataset(t *testing.T, content []byte) (dir string, err error) {
	path := filepath.Join(t.TempDir(), "problems")
	must(t, os.WriteFile(path, content, 0o666))
	dir = filepath.Join(t.TempDir(), "project")
	_, err = Write(t.Context(), dir, "gsm8k", Options{Dataset: path})
	return dir, err
}

func requireTheTwoProblems(t *testing.T, dir string) {
	t.Helper()
	p, err := project.Load(dir, project.Options{Overrides: []string{"data.batch_size=1"}})
	must(t, err)
	var got []string
	for row, err := range p.Rows() {
		must(t, err)
		got = append(got, strings.TrimSuffix(row.Messages[0].Content, gsm8kInstruction), string(row.Metadata))
	}
	want := []string{`Zoë has 3 "big" pears and buys 4. How many has she?`, `{"answer": "7"}`, "What is twice 600?", `{"answer": "1,200"}`}
	if !slices.Equal(got, want) || p.Eval.Len() != 1 {
		t.Errorf("got %q, of which %d rows are held out; want %q", got, p.Eval.Len(), want)
	}
}

func TestGSM8KReadsALocalFileHoweverItWasSaved(t *testing.T) {
	for kind, content := range map[string][]byte{
		"lines":   []byte(problemLines),
		"windows": []byte("\ufeff" + strings.ReplaceAll(strings.TrimSpace(problemLines), "\n", "\r\n\r\n")),
		"parquet": readFile(t, "testdata/problems.parquet"),
	} {
		t.Run(kind, func(t *testing.T) {
			dir, err := writeDataset(t, content)
			must(t, err)
			requireTheTwoProblems(t, dir)
		})
	}
}

func TestGSM8KRefusesABadFileAndWritesNothing(t *testing.T) {
	parquet := readFile(t, "testdata/problems.parquet")
	for want, content := range map[string][]byte{
		"problems has fewer than two rows":        nil,
		"problems:3: a row needs a question":      []byte(problemLines + `{"question": "Why?"}`),
		"problems:1: write one object a line":     []byte("What is 2+2?\n"),
		"problems:1: a row needs a question":      readFile(t, "testdata/other-columns.parquet"),
		"problems: the Parquet file is cut short": parquet[:len(parquet)/2],
	} {
		dir, err := writeDataset(t, content)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s: the folder was created", want)
		}
	}
}

// standInHub serves the same two problems as each split of GSM8K.
func standInHub(t *testing.T) *httptest.Server {
	content, commit := readFile(t, "testdata/problems.parquet"), strings.Repeat("a", 40)
	mux := http.NewServeMux()
	for _, split := range []string{"train", "test"} {
		mux.HandleFunc("/datasets/openai/gsm8k/resolve/{revision}/main/"+split+"-00000-of-00001.parquet",
			func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Repo-Commit", commit)
				w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
				http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
			})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	for _, variable := range []string{"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN"} {
		t.Setenv(variable, "")
	}
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_ENDPOINT", server.URL)
	return server
}

func TestGSM8KComesFromTheHubAndThenFromTheCache(t *testing.T) {
	server := standInHub(t)
	for _, offline := range []string{"", "", "1"} { // the second time, the hub is down
		t.Setenv("HF_HUB_OFFLINE", offline)
		dir := t.TempDir()
		_, err := Write(t.Context(), dir, "gsm8k", Options{})
		must(t, err)
		requireTheTwoProblems(t, dir)
		if rows := bytes.Count(readFile(t, filepath.Join(dir, "test.jsonl")), []byte("\n")); rows != 2 {
			t.Errorf("test.jsonl has %d rows", rows)
		}
		server.Close()
	}
	readFile(t, filepath.Join(os.Getenv("HF_HUB_CACHE"), "datasets--openai--gsm8k", "refs", "main"))
}

func TestGSM8KWithoutTheHubSuggestsAFile(t *testing.T) {
	server := standInHub(t)
	t.Setenv("HF_ENDPOINT", server.URL+"/nothing")
	for offline, want := range map[string]string{"": "HTTP 404", "1": "HF_HUB_OFFLINE"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		_, err := Write(t.Context(), t.TempDir(), "gsm8k", Options{})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--dataset FILE") {
			t.Errorf("got %v, want %q and the flag", err, want)
		}
	}
}
