package server

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"lockstep/internal/access"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
)

// restFixture is the REST routes alone. Ann has two sessions, of which s1 is live, with a run each. The clock
// is synctest's, which starts in 2000.
type restFixture struct {
	*testing.T
	store *store.Store
	mux   *http.ServeMux
}

const (
	restRunRoute = "training_runs/s1:train:0"
	restSaved    = restRunRoute + "/checkpoints/sampler_weights/final"
	restSavedURI = `"tinker://s1:train:0/sampler_weights/final"`
)

func (restFixture) sessionSamplers(owner, id string) ([]string, bool) {
	if owner == "ann" && id == "s1" {
		return []string{"s1:sample:0"}, true
	}
	return nil, false
}

func (restFixture) samplerPath(owner, id string) (string, bool) {
	return "", owner == "ann" && id == "s1:sample:0"
}

func withREST(t *testing.T, test func(restFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := restFixture{T: t, mux: http.NewServeMux()}
		sites := []lora.Site{{{Name: "model.layers.0.mlp.down_proj", In: 8, Out: 8}}}
		w, err := lora.New(sites, lora.Config{Rank: 2, Alpha: 32})
		f.check(err)
		f.store, err = store.Open(t.TempDir(), store.Base{Name: "tiny", Sites: sites})
		f.check(err)
		defer func() { f.check(f.store.Close()) }()
		for _, id := range []string{"s0", "s1"} {
			metadata, run := map[string]string{"of": id}, id+":train:0"
			f.check(f.store.AddSession("ann", store.Session{ID: id, DisplayName: "Nightly " + id, Metadata: metadata}))
			f.check(f.store.AddRun("ann", store.Run{ID: run, Session: id, Rank: 2}))
			_, err := f.store.SaveWeights("ann", store.Path{Run: run, Kind: store.Sampler, Name: "final"}, w, store.SaveOptions{Metadata: metadata})
			f.check(err)
			time.Sleep(time.Second)
		}
		routeREST(f.mux, f.store, f)
		test(f)
	})
}

func (f restFixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// send takes "METHOD route" or "METHOD link", and after another space a body.
func (f restFixture) send(owner, line string) *httptest.ResponseRecorder {
	parts := append(strings.SplitN(line, " ", 3), "")
	if !strings.HasPrefix(parts[1], "http") {
		parts[1] = "http://127.0.0.1:1" + wire.Prefix + parts[1]
	}
	r := httptest.NewRequestWithContext(access.WithOwner(f.Context(), owner), parts[0], parts[1], strings.NewReader(parts[2]))
	r.Header.Set("X-Idempotency-Key", "the same")
	w := httptest.NewRecorder()
	f.mux.ServeHTTP(w, r)
	return w
}

// expect checks the status, and that the reply has each text, or lacks it if it starts with !.
func (f restFixture) expect(owner, line string, status int, texts ...string) *httptest.ResponseRecorder {
	f.Helper()
	w := f.send(owner, line)
	if w.Code != status {
		f.Errorf("%s: got %d %s, want %d", line, w.Code, w.Body, status)
	}
	for _, text := range texts {
		if text, unwanted := strings.CutPrefix(text, "!"); strings.Contains(w.Body.String(), text) == unwanted {
			f.Errorf("%s: got %s, where %s should be present: %v", line, w.Body, text, !unwanted)
		}
	}
	return w
}

func TestRESTListsAndPages(t *testing.T) {
	withREST(t, func(f restFixture) {
		f.expect("ann", "GET training_runs?limit=1&offset=1", 200, "s0:train:0", "!s1:", `{"offset":1,"limit":1,"total_count":2}`)
		f.expect("ann", "GET training_runs?offset=9223372036854775807", 200, `"training_runs":[]`)
		f.expect("ann", "GET checkpoints?limit=-1", 400, "limit")
		f.expect("ann", "GET checkpoints?limit=1", 200, restSavedURI, "!s0:", `"checkpoint_type":"sampler"`, "!expires_at")
		f.expect("ann", "GET "+restRunRoute, 200, `"last_sampler_checkpoint":{"checkpoint_id":"sampler_weights/final"`, "!last_checkpoint", `!"ann"`)
		f.expect("ann", "GET "+restRunRoute+"/checkpoints", 200, restSavedURI, "!s0:")
		f.expect("ann", "GET sessions", 200, `["s1","s0"]`)
		f.expect("ann", "GET sessions/s0", 200, `"training_run_ids":["s0:train:0"],"sampler_ids":[]`)
		f.expect("ann", "GET samplers/s1:sample:0", 200, `"base_model":"tiny"`, "!model_path")
		f.expect("ann", `PUT sessions/s0/project {"project_id":"p"}`, 200)
		f.expect("ann", "GET training_runs?project_id=p", 200, "s0:train:0", "!s1:")
	})
}

func TestRESTSearches(t *testing.T) {
	withREST(t, func(f restFixture) {
		for _, route := range []string{"POST sessions/search ", "POST checkpoints/search "} {
			var page struct {
				Next json.RawMessage `json:"next_cursor"`
			}
			f.check(json.Unmarshal(f.expect("ann", route+`{"limit":1}`, 200, "s1", "!s0").Body.Bytes(), &page))
			f.expect("ann", fmt.Sprintf(`%s{"limit":1,"cursor":%s}`, route, page.Next), 200, "s0", "!s1", "!next_cursor")
			f.expect("ann", route+`{"user_metadata":{"of":"s0"}}`, 200, "s0", "!s1")
			f.expect("ann", route+`{"project_ids":["other"]}`, 200, "[]")
			f.expect("ann", route+`{"limit":201}`, 400)
			f.expect("ben", route+`{"owner":{"type":"accessible"}}`, 200, "[]")
		}
		f.expect("ann", `POST checkpoints/search {"checkpoint_type":"training"}`, 200, "[]")
		f.expect("ann", `POST checkpoints/search {"base_models":[]}`, 200, "[]")
		f.expect("ann", `POST sessions/search {"display_name":"S0 night"}`, 200, `"checkpoints_count":1`, "!s1", "!status")
		f.expect("ann", `POST sessions/search {"statuses":[{"type":"active"}]}`, 200, `"status":{"type":"active"}`, "!s0")
		f.check(f.store.UpdateSession("ann", "s0", func(s *store.Session) { s.Finished = "errored" }))
		f.expect("ann", `POST sessions/search {"statuses":[{"type":"client_finished"}]}`, 200, `"reason":{"type":"errored"}`, "!s1")
		f.expect("ann", `POST sessions/search {"statuses":[{"type":"client_finished","reasons":["success"]}]}`, 200, "[]")
	})
}

func TestRESTShowsAnotherKeyOnlyWhatIsPublished(t *testing.T) {
	withREST(t, func(f restFixture) {
		for _, method := range []string{"DELETE", "POST", "DELETE"} {
			f.expect("ann", method+" "+restSaved+"/publish", 200)
			for line, status := range map[string]int{
				`POST weights_info {"tinker_path":` + restSavedURI + "}": 200, "GET " + restSaved + "/archive": 302,
				`POST copy_weights {"source_path":` + restSavedURI + "}": 200, "GET " + restSaved + "/external_weights_urls": 200,
			} {
				if method == "DELETE" {
					status = 404
				}
				f.expect("ben", line, status)
			}
			for _, line := range []string{
				"GET " + restRunRoute, "GET " + restRunRoute + "/checkpoints", "DELETE " + restSaved, "POST " + restSaved + "/publish",
				"DELETE " + restSaved + "/publish", "PUT " + restSaved + "/ttl {}", "GET sessions/s1", "PUT sessions/s1/project {}", "GET samplers/s1:sample:0",
			} {
				f.expect("ben", line, 404, "detail")
			}
		}
	})
}

func TestRESTChangesCheckpoints(t *testing.T) {
	withREST(t, func(f restFixture) {
		f.expect("ann", `POST weights_info {"tinker_path":`+restSavedURI+"}", 200, `"lora_rank":2`, `"train_mlp":true`, `"train_attn":false`)
		f.expect("ann", `POST weights_info {"tinker_path":"../state.json"}`, 400)
		f.expect("ann", "PUT "+restSaved+`/ttl {"ttl_seconds":0}`, 400)
		f.expect("ann", "PUT "+restSaved+`/ttl {"ttl_seconds":3600}`, 200)
		f.expect("ann", "GET "+restRunRoute, 200, `"expires_at":"2000-01-01T01:00:02Z"`)
		f.expect("ann", "PUT "+restSaved+`/ttl {"ttl_seconds":null}`, 200)
		f.expect("ann", "GET "+restRunRoute, 200, "!expires_at")

		copying := `POST copy_weights {"destination_project_id":"p","source_path":` + restSavedURI + "}"
		f.expect("ann", copying, 200, f.expect("ann", copying, 200, "/sampler_weights/final").Body.String())
		f.expect("ann", "GET training_runs?project_id=p", 200, `"total_count":1`)
		f.expect("ann", "DELETE "+restSaved, 200)
		f.expect("ann", "DELETE "+restSaved, 404)
	})
}

func TestDownloadLinks(t *testing.T) {
	withREST(t, func(f restFixture) {
		link := func() string {
			return "GET " + f.expect("ann", "GET "+restSaved+"/archive", 302).Header().Get("Location")
		}
		first := link()
		if file, err := tar.NewReader(f.expect("", first, 200).Body).Next(); err != nil || file.Name != "adapter_config.json" {
			f.Errorf("the archive starts with %v, %v", file, err)
		}
		var files struct{ URLs map[string]string }
		f.check(json.Unmarshal(f.expect("ann", "GET "+restSaved+"/external_weights_urls", 200).Body.Bytes(), &files))
		f.expect("", "GET "+files.URLs["adapter_config.json"], 200, `"lora_alpha": 32`)
		f.expect("", strings.Replace(first, linkPrefix+"e", linkPrefix+"f", 1), 403)
		time.Sleep(linkLifetime)
		f.expect("", first, 403, "expired")

		second := link()
		folder := f.store.Checkpoints("ann")[0].Folder
		f.check(os.Truncate(filepath.Join(f.store.Scratch(), folder, "adapter_model.safetensors"), 9))
		f.expect("", second, 400, "damaged")
		f.expect("ann", "DELETE "+restSaved, 200)
		f.expect("", second, 404)
	})
}
