package dashboard

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"lockstep/internal/runlog"
)

const (
	defaultEpisodes = 50
	maxEpisodes     = 1000
	maxVisits       = 10_000
	scanPatience    = 400 * time.Millisecond
)

func episodes(run *runlog.Run, r *http.Request) (any, error) {
	query := parametersOf(r)
	scan := runlog.Scan{
		Filter:     query.filter(),
		Descending: query.descending(),
		Cursor:     query.whole("cursor"),
		Limit:      min(cmp.Or(int(query.whole("limit")), defaultEpisodes), maxEpisodes),
		Patience:   scanPatience,
	}
	if query.err != nil {
		return nil, query.err
	}
	found, progress, err := run.Episodes(r.Context(), scan)
	return page("episodes", found, progress), err
}

func visits(run *runlog.Run, r *http.Request) (any, error) {
	query := parametersOf(r)
	scan := runlog.Scan{Filter: runlog.Filter{Row: query.Get("row")}, Cursor: query.whole("cursor"), Limit: maxVisits, Patience: scanPatience}
	if scan.Row == "" {
		query.refuse("row", "a row's name, like train.jsonl:1")
	}
	if query.err != nil {
		return nil, query.err
	}
	found, progress, err := run.Visits(r.Context(), scan)
	return page("visits", found, progress), err
}

func page(name string, found any, progress runlog.Progress) map[string]any {
	cursor := ""
	if progress.Cursor != 0 {
		cursor = strconv.FormatInt(progress.Cursor, 10)
	}
	return map[string]any{name: found, "cursor": cursor, "scanned": progress.Scanned, "skipped": progress.Skipped}
}

func (a *api) episode(run *runlog.Run, r *http.Request) (any, error) {
	query := parametersOf(r, "offset")
	offset, step := query.whole("offset"), int(query.whole("step"))
	if query.err != nil {
		return nil, query.err
	}
	return run.Episode(offset, step, &a.tokenizers)
}

func (a *api) group(run *runlog.Run, r *http.Request) (any, error) {
	query := parametersOf(r, "step", "group")
	step, group := int(query.whole("step")), int(query.whole("group"))
	tokenizers := &a.tokenizers
	if query.given("sequences") && !query.flag("sequences") {
		tokenizers = nil
	}
	if query.err != nil {
		return nil, query.err
	}
	found, err := run.Group(r.Context(), step, group, tokenizers)
	return map[string]any{"episodes": found}, err
}
