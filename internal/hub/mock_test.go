package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	modelName   = "owner/tiny"
	weightsFile = "model.safetensors"
)

// mockHub answers as the Hugging Face hub does: it redirects requests for small files within itself,
// and those for weights to a storage server whose etags mean something else.
type mockHub struct {
	t        *testing.T
	url      string
	storage  string
	cacheDir string

	mutex    sync.Mutex
	commit   string
	files    map[string]string
	requests []string // "hub GET name" or "storage GET name bytes=5-", with " token" if it had one
	// These, if set, may answer a request instead, and report whether they did.
	onHub, onStorage func(http.ResponseWriter, *http.Request) bool
}

func newMockHub(t *testing.T) *mockHub {
	m := &mockHub{t: t, commit: strings.Repeat("a", 40), files: map[string]string{
		configFile:    `{"model_type": "llama"}`,
		tokenizerFile: `{"model": {}}`,
		weightsFile:   strings.Repeat("0123456789", 1000),
		"model.onnx":  "not needed",
	}}
	hub := httptest.NewServer(http.HandlerFunc(m.serveHub))
	storage := httptest.NewServer(http.HandlerFunc(m.serveStorage))
	t.Cleanup(hub.Close)
	t.Cleanup(storage.Close)
	m.url, m.storage = hub.URL, storage.URL

	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", hub.URL+"/")
	m.cacheDir = filepath.Join(home, "hub", "models--owner--tiny")
	return m
}

func etagOf(name, content string) string {
	if strings.HasSuffix(name, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func (m *mockHub) record(server, name string, r *http.Request) {
	line := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", server, r.Method, name, r.Header.Get("Range")))
	if token := r.Header.Get("Authorization"); token != "" {
		line += " " + token
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.requests = append(m.requests, line)
}

// takeRequests returns the recorded requests that start with prefix, and forgets all.
func (m *mockHub) takeRequests(prefix string) (found []string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, line := range m.requests {
		if strings.HasPrefix(line, prefix) {
			found = append(found, line)
		}
	}
	m.requests = nil
	return found
}

func (m *mockHub) serveHub(w http.ResponseWriter, r *http.Request) {
	if name, ok := strings.CutPrefix(r.URL.Path, "/small/"); ok {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(m.files[name]))
		return
	}
	revision, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"+modelName+"/resolve/"), "/")
	m.record("hub", name, r)
	if m.onHub != nil && m.onHub(w, r) {
		return
	}
	if revision != "main" && revision != m.commit {
		refuse(w, http.StatusUnauthorized, "RepoNotFound")
		return
	}
	w.Header().Set("X-Repo-Commit", m.commit)
	content, ok := m.files[name]
	if !ok {
		refuse(w, http.StatusNotFound, "EntryNotFound")
		return
	}
	w.Header().Set("X-Linked-Etag", strconv.Quote(etagOf(name, content)))
	if strings.HasSuffix(name, ".safetensors") {
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, m.storage+"/"+url.PathEscape(name), http.StatusFound)
		return
	}
	http.Redirect(w, r, "/small/"+name, http.StatusTemporaryRedirect)
}

func (m *mockHub) serveStorage(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Path[1:]
	m.record("storage", name, r)
	if m.onStorage == nil || !m.onStorage(w, r) {
		w.Header().Set("Etag", strconv.Quote(strings.Repeat("f", 64)))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(m.files[name]))
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

// sendPart starts to send the weights from the requested offset, and stops after count bytes.
func (m *mockHub) sendPart(w http.ResponseWriter, r *http.Request, count int) {
	content := m.files[weightsFile]
	offset, _ := strconv.Atoi(strings.Trim(r.Header.Get("Range"), "bytes=-"))
	w.Header().Set("Content-Length", strconv.Itoa(len(content)-offset))
	if offset > 0 {
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, len(content)-1, len(content)))
		w.WriteHeader(http.StatusPartialContent)
	}
	_, _ = w.Write([]byte(content[offset:min(offset+count, len(content))]))
	w.(http.Flusher).Flush()
}

func (m *mockHub) settings() settings {
	s, err := readSettings()
	must(m.t, err)
	s.firstBackoff = time.Millisecond
	return s
}

func (m *mockHub) resolve(o Options) (string, error) {
	return resolveName(m.t.Context(), modelName, m.settings(), o)
}

// requireModel resolves the model and checks that the named files are right.
func (m *mockHub) requireModel(names ...string) string {
	m.t.Helper()
	dir, err := m.resolve(Options{})
	must(m.t, err)
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || string(content) != m.files[name] {
			m.t.Fatalf("%s has the wrong content (%v)", name, err)
		}
	}
	return dir
}

func (m *mockHub) weightsBlob() string {
	return filepath.Join(m.cacheDir, "blobs", etagOf(weightsFile, m.files[weightsFile]))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorSays(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func requireLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("got %q, want %q", got, want)
	}
}
