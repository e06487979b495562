package hub

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDownloadFillsTheStandardCache(t *testing.T) {
	m := newMockHub(t)
	var shown strings.Builder
	dir, err := Resolve(t.Context(), modelName, Options{Progress: &shown})
	must(t, err)
	requireLines(t, m.takeRequests("hub GET"), "hub GET config.json", "hub GET tokenizer.json", "hub GET model.safetensors")

	ref, err := os.ReadFile(filepath.Join(m.cacheDir, "refs", "main"))
	must(t, err)
	if string(ref) != m.commit || dir != filepath.Join(m.cacheDir, "snapshots", m.commit) {
		t.Errorf("ref %q, folder %s", ref, dir)
	}
	for _, name := range []string{configFile, weightsFile} {
		if target, err := os.Readlink(filepath.Join(dir, name)); target != "../../blobs/"+etagOf(name, m.files[name]) {
			t.Errorf("%s links to %q (%v)", name, target, err)
		}
	}
	if text := shown.String(); !strings.Contains(text, "owner/tiny/model.safetensors (9.8 KiB)\n") || strings.ContainsAny(text, "\r\x1b") {
		t.Errorf("progress: %q", text)
	}

	m.requireModel(configFile, tokenizerFile, weightsFile)
	requireLines(t, m.takeRequests(""), "hub HEAD config.json")
}

func TestShardsAreFetchedByTheirIndex(t *testing.T) {
	m := newMockHub(t)
	delete(m.files, weightsFile)
	m.files["model.safetensors.index.json"] = `{"weight_map": {"x": "a.safetensors", "y": "sub/b #1.safetensors"}}`
	m.files["a.safetensors"] = "first"
	m.files["sub/b #1.safetensors"] = "second"
	m.files["consolidated.safetensors"] = "not needed"
	m.requireModel("a.safetensors", "sub/b #1.safetensors")
	requireLines(t, m.takeRequests("storage"), "storage GET a.safetensors", "storage GET sub/b #1.safetensors")
}

func TestWeightsWaitUntilTheyAreWanted(t *testing.T) {
	m := newMockHub(t)
	_, err := m.resolve(Options{SkipWeights: true})
	must(t, err)
	requireLines(t, m.takeRequests("storage"))
	m.requireModel(weightsFile)
}

func TestANewRevisionReusesBlobsAndWaitsUntilComplete(t *testing.T) {
	m := newMockHub(t)
	old := m.requireModel()
	m.commit = strings.Repeat("b", 40)
	m.files[weightsFile] = "retrained"
	m.onStorage = func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	}
	_, err := m.resolve(Options{SkipWeights: true})
	must(t, err)
	for range 2 {
		if dir := m.requireModel(); dir != old {
			t.Fatalf("got the incomplete %s", dir)
		}
	}
	m.onStorage = nil
	m.takeRequests("")
	if dir := m.requireModel(configFile, weightsFile); filepath.Base(dir) != m.commit {
		t.Errorf("got %s", dir)
	}
	requireLines(t, m.takeRequests("hub GET"), "hub GET model.safetensors")
}

func TestOfflineUsesOnlyTheCache(t *testing.T) {
	m := newMockHub(t)
	want := m.requireModel()
	m.takeRequests("")
	t.Setenv("HF_HUB_OFFLINE", "True")
	if dir := m.requireModel(); dir != want {
		t.Errorf("got %s", dir)
	}
	must(t, os.Remove(m.weightsBlob()))
	_, err := m.resolve(Options{})
	errorSays(t, err, "HF_HUB_OFFLINE", modelName)
	_, err = m.resolve(Options{SkipWeights: true})
	must(t, err)
	requireLines(t, m.takeRequests(""))

	t.Setenv("HF_HUB_OFFLINE", "0")
	m.requireModel(weightsFile)
}

func TestABrokenNetworkFallsBackToTheCache(t *testing.T) {
	m := newMockHub(t)
	want := m.requireModel()
	m.takeRequests("")
	m.onHub = func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) }
	var shown strings.Builder
	dir, err := m.resolve(Options{Progress: &shown})
	if err != nil || dir != want || !strings.Contains(shown.String(), "Using the cached copy") {
		t.Errorf("got %q, %v, and showed %q", dir, err, shown.String())
	}
	requireLines(t, m.takeRequests(""), "hub HEAD config.json")

	t.Setenv("HF_HUB_CACHE", t.TempDir())
	_, err = m.resolve(Options{})
	errorSays(t, err, "cannot reach", "HF_ENDPOINT")
}

func TestTheTokenGoesToTheHubOnly(t *testing.T) {
	for variable, want := range map[string]string{"": "saved", "given": "given"} {
		m := newMockHub(t)
		must(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("saved\r\n"), 0o600))
		t.Setenv("HF_TOKEN", variable)
		m.requireModel(weightsFile)
		for _, line := range m.takeRequests("") {
			if strings.HasSuffix(line, " Bearer "+want) != strings.HasPrefix(line, "hub") {
				t.Errorf("with token %q: %s", want, line)
			}
		}
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, want string
	}{
		{401, "GatedRepo", "accept its terms"},
		{401, "RepoNotFound", "check the spelling"},
		{404, "", "no such folder"},
		{403, "", "HF_TOKEN"},
		{404, "EntryNotFound", "has no config.json"},
		{503, "", "try again later"},
		{200, "", "does not answer like a Hugging Face hub"},
	} {
		m := newMockHub(t)
		m.onHub = func(w http.ResponseWriter, _ *http.Request) bool {
			refuse(w, c.status, c.code)
			return true
		}
		_, err := m.resolve(Options{})
		errorSays(t, err, modelName, c.want)
	}
}

func TestAModelWithoutSafetensorsIsExplained(t *testing.T) {
	m := newMockHub(t)
	delete(m.files, weightsFile)
	_, err := m.resolve(Options{})
	errorSays(t, err, "choose a release with safetensors weights")
}

func TestNamesFromTheServerStayInsideTheCache(t *testing.T) {
	m := newMockHub(t)
	delete(m.files, weightsFile)
	m.files["model.safetensors.index.json"] = `{"weight_map": {"x": "../x.safetensors"}}`
	_, err := m.resolve(Options{})
	errorSays(t, err, "inside the model's folder")
	m.commit = "../up"
	_, err = m.resolve(Options{})
	errorSays(t, err, "no valid X-Repo-Commit")
}

func TestPathsNeverReachTheHub(t *testing.T) {
	m := newMockHub(t)
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll(modelName, 0o777))
	if dir, err := Resolve(t.Context(), modelName, Options{}); dir != modelName || err != nil {
		t.Errorf("got %q, %v", dir, err)
	}
	must(t, os.WriteFile("weights.gguf", nil, 0o666))
	_, err := Resolve(t.Context(), "weights.gguf", Options{})
	errorSays(t, err, "is a file")
	for _, mistyped := range []string{"", "tiny", "./tiny", "../tiny/x", "/owner/none", "~/tiny", "a/b/c", "a b/c"} {
		_, err := Resolve(t.Context(), mistyped, Options{})
		errorSays(t, err, "neither a folder")
	}
	requireLines(t, m.takeRequests(""))
}
