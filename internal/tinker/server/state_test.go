package server

import (
	"encoding/json"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"lockstep/internal/access"
	"lockstep/internal/jsonfile"
	"lockstep/internal/tinker/wire"
)

var sampleFolder = flag.String("write-sample", "", "write a sample of the state to this new folder; see testdata/formats/write.sh")

// sampleKeys has each way to be an owner: the server's keys, and the one that the client sends.
var sampleKeys = map[string]struct{ configured, sent string }{
	"no keys":     {"", "tml-any"},
	"named key":   {"ann:tml-named-key-of-the-sample", "tml-named-key-of-the-sample"},
	"unnamed key": {"tml-unnamed-key-of-the-sample", "tml-unnamed-key-of-the-sample"},
}

// savedRun is a saved state, and the logprobs that its trainer gave one step later.
type savedRun struct {
	Path     string    `json:"path"`
	Logprobs []float32 `json:"logprobs"`
}

// sampleUser goes through the gate, because the owner that it makes of a key is part of what is stored.
func (r *rig) sampleUser(kind string) *user {
	keys, err := access.ReadKeys("", sampleKeys[kind].configured)
	noError(r.t, err)
	gate, err := access.New(access.Options{Address: "127.0.0.1:0", Keys: keys})
	noError(r.t, err)
	request := httptest.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://127.0.0.1/", nil)
	request.Header.Set("X-API-Key", sampleKeys[kind].sent)
	owner := "refused"
	gate.Guard(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		owner = access.Owner(r.Context())
	})).ServeHTTP(httptest.NewRecorder(), request)
	return r.newUser(owner)
}

func writeSample(t *testing.T, folder string) {
	noError(t, os.Mkdir(folder, 0o777))
	r, runs := newRigOn(t, Limits{}, filepath.Join(folder, "state")), map[string]savedRun{}
	for kind := range sampleKeys {
		u := r.sampleUser(kind)
		config := &wire.LoRAConfig{Rank: 1, Seed: new(wire.Seed(1)), Targets: []string{"v_proj"}}
		l := &learner{user: u, id: u.start("create_model", wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: config}).ModelID}
		l.train()
		l.train()
		path := l.save("save_weights", wire.SaveRequest{Name: "two"}).Path
		l.train()
		runs[kind] = savedRun{path, l.probe()}
	}
	text, err := json.MarshalIndent(runs, "", "  ")
	noError(t, err)
	noError(t, os.WriteFile(filepath.Join(folder, "runs.json"), append(text, '\n'), 0o666))
}

// The store's own samples cannot show that the base's digest and the owner of a key are still what they were.
func TestTrainingGoesOnFromTheStateOfEveryVersion(t *testing.T) {
	if *sampleFolder != "" {
		writeSample(t, *sampleFolder)
		return
	}
	samples, err := filepath.Glob("testdata/formats/*/state")
	if noError(t, err); len(samples) == 0 {
		t.Fatal("there is no sample")
	}
	for _, sample := range samples {
		var runs map[string]savedRun
		noError(t, jsonfile.Read(filepath.Join(sample, "..", "runs.json"), &runs))
		dir := t.TempDir()
		noError(t, os.CopyFS(dir, os.DirFS(sample)))
		r := newRigOn(t, Limits{}, dir)
		same(t, r.options.Store.Damaged(), []error(nil))
		for kind := range sampleKeys {
			u := r.sampleUser(kind)
			var loaded wire.LoadResult
			u.await(u.start("load_weights", wire.LoadRequest{NewModel: u.nextModel(), Path: runs[kind].Path, WithOptimizer: true}), &loaded)
			l := &learner{user: u, id: loaded.ModelID}
			l.train()
			for i, logprob := range l.probe() {
				near(t, float64(logprob), float64(runs[kind].Logprobs[i]), 1e-5)
			}
		}
	}
}
