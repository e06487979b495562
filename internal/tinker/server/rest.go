package server

import (
	"crypto/rand"
	"net/http"
	"strconv"

	"lockstep/internal/tinker/store"
)

// liveSessions is what the REST routes need of the state that is only in memory.
type liveSessions interface {
	sessionSamplers(owner, sessionID string) (ids []string, live bool)
	// samplerPath gives "" for the base model and for weights that were never named.
	samplerPath(owner, samplerID string) (modelPath string, found bool)
}

// restAPI is the routes that list and manage what the store holds. None of them waits for the engine.
type restAPI struct {
	store   *store.Store
	live    liveSessions
	linkKey []byte // never stored, so links end with the process
}

const maxRESTPage = 10_000

func routeREST(mux *http.ServeMux, st *store.Store, live liveSessions) {
	a := &restAPI{store: st, live: live, linkKey: []byte(rand.Text())}
	const checkpoint = "training_runs/{run}/checkpoints/{kind}/{name}"
	for pattern, serve := range map[string]handler{
		"GET training_runs":                            a.listRuns,
		"GET training_runs/{run}":                      a.getRun,
		"GET training_runs/{run}/checkpoints":          a.listRunCheckpoints,
		"GET checkpoints":                              a.listCheckpoints,
		"POST checkpoints/search":                      a.searchCheckpoints,
		"DELETE " + checkpoint:                         a.deleteCheckpoint,
		"POST " + checkpoint + "/publish":              a.publish,
		"DELETE " + checkpoint + "/publish":            a.publish,
		"PUT " + checkpoint + "/ttl":                   a.setTTL,
		"GET " + checkpoint + "/external_weights_urls": a.fileLinks,
		"POST weights_info":                            a.weightsInfo,
		"POST copy_weights":                            a.copyWeights,
		"GET sessions":                                 a.listSessions,
		"POST sessions/search":                         a.searchSessions,
		"GET sessions/{id}":                            a.getSession,
		"PUT sessions/{id}/project":                    a.setProject,
		"GET samplers/{id}":                            a.getSampler,
	} {
		mux.Handle(prefixed(pattern), serve)
	}
	mux.HandleFunc(prefixed("GET "+checkpoint+"/archive"), a.redirectToArchive)
	mux.HandleFunc("GET "+linkPrefix+"{token}/{file}", a.download)
}

// restCursor says which part of a list a page is.
type restCursor struct {
	Offset int `json:"offset"`
	Limit  int `json:"limit"`
	Total  int `json:"total_count"`
}

// restPage returns the part of all that the query's limit and offset ask for.
func restPage[T any](r request, all []T, defaultLimit int) ([]T, restCursor, error) {
	cursor := restCursor{Limit: defaultLimit, Total: len(all)}
	for name, value := range map[string]*int{"offset": &cursor.Offset, "limit": &cursor.Limit} {
		if text := r.URL.Query().Get(name); text != "" {
			var err error
			if *value, err = strconv.Atoi(text); err != nil || *value < 0 {
				return nil, cursor, invalid("the %s is %.40q: it must be a whole number, and not negative", name, text)
			}
		}
	}
	cursor.Limit = min(cursor.Limit, maxRESTPage)
	all = all[min(cursor.Offset, len(all)):]
	return all[:min(cursor.Limit, len(all))], cursor, nil
}

// restList converts each item. The result is never nil, because the SDK refuses null for a list.
func restList[From, To any](items []From, convert func(From) To) []To {
	list := make([]To, len(items))
	for i, item := range items {
		list[i] = convert(item)
	}
	return list
}
