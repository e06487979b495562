package dashboard

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"lockstep/internal/runlog"
)

// maxReaders bounds the memory of requests, and the cores that they take from a run on the same machine.
const maxReaders = 4

type api struct {
	folders    Source
	tokenizers runlog.Tokenizers
	readers    chan struct{}
}

func newAPI(folders Source) *api {
	return &api{folders: folders, readers: make(chan struct{}, maxReaders)}
}

func (a *api) addRoutes(mux *http.ServeMux) {
	mux.Handle("GET /api/runs", a.json(a.list))
	mux.Handle("GET /api/runs/{key}", a.json(a.describe))
	mux.Handle("GET /api/runs/{key}/series", a.ofRun(series))
	mux.Handle("GET /api/runs/{key}/episodes", a.ofRun(episodes))
	mux.Handle("GET /api/runs/{key}/episodes/{offset}", a.ofRun(a.episode))
	mux.Handle("GET /api/runs/{key}/groups/{step}/{group}", a.ofRun(a.group))
	mux.Handle("GET /api/runs/{key}/visits", a.ofRun(visits))
	mux.Handle("GET /api/export.csv", a.route(a.export))
	mux.Handle("GET /api/", a.json(func(*http.Request) (any, error) { return nil, refusef(http.StatusNotFound, "no such route") }))
}

// refusal is an error with its own status.
type refusal struct {
	status int
	detail string
}

func (r *refusal) Error() string { return r.detail }

func refusef(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	switch refused, ok := errors.AsType[*refusal](err); {
	case ok:
		return refused.status
	case errors.Is(err, runlog.ErrNoEpisode):
		return http.StatusNotFound
	case errors.Is(err, runlog.ErrRewound):
		return http.StatusGone
	case errors.Is(err, runlog.ErrTooLarge):
		return http.StatusUnprocessableEntity
	}
	return http.StatusInternalServerError
}

// route waits for a reader's place. serve returns an error only if it has sent nothing.
func (a *api) route(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case a.readers <- struct{}{}:
			defer func() { <-a.readers }()
		case <-r.Context().Done():
			return
		}
		if err := serve(w, r); err != nil {
			_ = writeJSON(w, statusOf(err), map[string]string{"detail": err.Error()}) // text always encodes
		}
	})
}

func (a *api) json(answer func(*http.Request) (any, error)) http.Handler {
	return a.route(func(w http.ResponseWriter, r *http.Request) error {
		value, err := answer(r)
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, value)
	})
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(text) // a client that has gone needs no answer
	return nil
}

func (a *api) ofRun(answer func(*runlog.Run, *http.Request) (any, error)) http.Handler {
	return a.json(func(r *http.Request) (any, error) {
		run, err := a.readable(r.PathValue("key"))
		if err != nil {
			return nil, err
		}
		return answer(run, r)
	})
}

var notInKeys = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// Key returns the name that the run in a folder has in URLs. Runs of one name, and copies of one run, differ in it.
func Key(folder string) string {
	name := notInKeys.ReplaceAllString(filepath.Base(folder), "-")
	digest := sha256.Sum256([]byte(folder))
	return strings.TrimLeft(fmt.Sprintf("%.40s-%x", strings.TrimRight(name, "-"), digest[:4]), "-")
}

func (a *api) find(key string) (*runlog.Run, error) {
	for _, folder := range a.folders() {
		if Key(folder) != key {
			continue
		}
		if run, exists := runlog.Open(folder); exists {
			return run, nil
		}
	}
	return nil, refusef(http.StatusNotFound, "%.80q is not one of the runs that this server shows", key)
}

func (a *api) readable(key string) (*runlog.Run, error) {
	run, err := a.find(key)
	if err == nil && run.Status == runlog.Unreadable {
		return nil, refusef(http.StatusUnprocessableEntity, "%s", run.Error)
	}
	return run, err
}

type keyedRun struct {
	Key string `json:"key"`
	*runlog.Run
}

// list puts the newest first.
func (a *api) list(*http.Request) (any, error) {
	all := []keyedRun{}
	for _, folder := range a.folders() {
		if run, exists := runlog.Open(folder); exists {
			run.ReadProgress()
			all = append(all, keyedRun{Key(folder), run})
		}
	}
	slices.SortStableFunc(all, func(a, b keyedRun) int { return b.Started.Compare(a.Started) })
	return map[string]any{"runs": all}, nil
}

func (a *api) describe(r *http.Request) (any, error) {
	run, err := a.find(r.PathValue("key"))
	if err != nil {
		return nil, err
	}
	run.ReadProgress()
	return struct {
		keyedRun
		Config map[string]any `json:"config"`
		Result map[string]any `json:"result"`
	}{keyedRun{Key(run.Folder), run}, run.Config(), run.Result()}, nil
}

func series(run *runlog.Run, r *http.Request) (any, error) {
	query := parametersOf(r)
	steps, err := run.Series(query.Get("cursor"), query.flag("stats"))
	run.ReadProgress()
	evals, evalsErr := run.Evals()
	return struct {
		runlog.Series
		Evals map[string]runlog.Eval `json:"evals"`
	}{steps, evals}, errors.Join(query.err, err, evalsErr)
}
