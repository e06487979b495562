package server

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"lockstep/internal/tinker/store"
)

const (
	defaultSearchPage = 50
	maxSearchPage     = 200
)

// restSearch is what both searches take. Whichever owners it names, only the caller's own things are found.
type restSearch struct {
	Projects []string          `json:"project_ids"`
	Metadata map[string]string `json:"user_metadata"`
	Owner    struct {
		URNs []string `json:"owner_urns"`
	} `json:"owner"`
	Limit  int               `json:"limit"`
	Cursor *restSearchCursor `json:"cursor"`
}

// restSearchCursor is the last item of a page. It has one of the two ids.
type restSearchCursor struct {
	Time       time.Time `json:"last_created_at"`
	Session    string    `json:"last_session_id,omitempty"`
	Checkpoint string    `json:"last_checkpoint_uuid,omitempty"`
}

func (q restSearch) matches(alias, project string, metadata map[string]string) bool {
	for key, wanted := range q.Metadata {
		if value, found := metadata[key]; !found || value != wanted {
			return false
		}
	}
	return restAllows(q.Projects, project) && restAllows(q.Owner.URNs, alias)
}

// restAllows applies a filter, of which an absent one allows all and an empty one nothing.
func restAllows(filter []string, value string) bool {
	return filter == nil || slices.Contains(filter, value)
}

// restSearchPage returns the items after q's cursor, and the place of the last if more follow.
func restSearchPage[T interface{ Place() store.Place }](q restSearch, found []T) (page []T, last *store.Place, err error) {
	limit := cmp.Or(q.Limit, defaultSearchPage)
	if limit < 1 || limit > maxSearchPage {
		return nil, nil, invalid("the limit is %d: it must be from 1 to %d", limit, maxSearchPage)
	}
	if c := q.Cursor; c != nil {
		seen := store.Place{Time: c.Time, ID: cmp.Or(c.Session, c.Checkpoint)}
		found = slices.DeleteFunc(found, func(item T) bool { return item.Place().Compare(seen) <= 0 })
	}
	if len(found) <= limit {
		return found, nil, nil
	}
	return found[:limit], new(found[limit-1].Place()), nil
}

func (a *restAPI) searchCheckpoints(r request) (any, error) {
	var q struct {
		restSearch
		Type   string   `json:"checkpoint_type"`
		Models []string `json:"base_models"`
	}
	if err := r.decode(&q); err != nil {
		return nil, err
	}
	projects := map[string]string{}
	for _, run := range a.store.Runs(r.owner) {
		projects[run.ID] = a.store.Project(run)
	}
	found := slices.DeleteFunc(a.store.Checkpoints(r.owner), func(c store.Checkpoint) bool {
		otherType := q.Type != "" && q.Type != restCheckpointType(c.Path.Kind)
		return otherType || !restAllows(q.Models, a.store.Model()) || !q.matches(c.Owner, projects[c.Path.Run], c.Metadata)
	})
	page, last, err := restSearchPage(q.restSearch, found)
	reply := map[string]any{"checkpoints": restList(page, a.checkpointOf)}
	if last != nil {
		reply["next_cursor"] = restSearchCursor{Time: last.Time, Checkpoint: last.ID}
	}
	return reply, err
}

type restSessionSearch struct {
	restSearch
	ID          string `json:"session_id"`
	DisplayName string `json:"display_name"`
	Statuses    []struct {
		Type    string   `json:"type"`
		Reasons []string `json:"reasons"`
	} `json:"statuses"`
}

// names reports whether the search has no id or display name, or one that is the session's.
func (q restSessionSearch) names(s store.Session) bool {
	if q.DisplayName == "" {
		return q.ID == "" || q.ID == s.ID
	}
	missing := func(word string) bool { return !strings.Contains(strings.ToLower(s.DisplayName), word) }
	return q.ID == s.ID || !slices.ContainsFunc(strings.Fields(strings.ToLower(q.DisplayName)), missing)
}

func (q restSessionSearch) allows(status restStatus) bool {
	for _, wanted := range q.Statuses {
		if wanted.Type == status.Type && restAllows(wanted.Reasons, status.Reason.Type) {
			return true
		}
	}
	return q.Statuses == nil
}

// restStatus is zero for a session that went silent.
type restStatus struct {
	Type   string `json:"type"`
	Reason struct {
		Type string `json:"type"`
	} `json:"reason,omitzero"`
	Detail string `json:"detail,omitempty"`
}

func (a *restAPI) statusOf(owner string, s store.Session) (status restStatus) {
	if s.Finished != "" {
		status.Type, status.Reason.Type, status.Detail = "client_finished", s.Finished, s.Detail
	} else if _, live := a.live.sessionSamplers(owner, s.ID); live {
		status.Type = "active"
	}
	return status
}

type restSessionSummary struct {
	ID          string            `json:"session_id"`
	Created     time.Time         `json:"created_at"`
	Owner       string            `json:"owner"`
	Project     string            `json:"project_id"`
	Status      restStatus        `json:"status,omitzero"`
	Checkpoints int               `json:"checkpoints_count"`
	Bytes       int64             `json:"checkpoint_storage_bytes"`
	DisplayName string            `json:"display_name,omitempty"`
	Metadata    map[string]string `json:"user_metadata,omitempty"`
}

func (a *restAPI) searchSessions(r request) (any, error) {
	var q restSessionSearch
	if err := r.decode(&q); err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(a.store.Sessions(r.owner), func(s store.Session) bool {
		return !q.names(s) || !q.matches(s.Owner, s.Project, s.Metadata) || !q.allows(a.statusOf(r.owner, s))
	})
	page, last, err := restSearchPage(q.restSearch, found)
	byRun, bySession := a.checkpointsByRun(r.owner), map[string][]store.Checkpoint{}
	for _, run := range a.store.Runs(r.owner) {
		bySession[run.Session] = append(bySession[run.Session], byRun[run.ID]...)
	}
	reply := map[string]any{"sessions": restList(page, func(s store.Session) restSessionSummary {
		return a.summaryOf(r.owner, s, bySession[s.ID])
	})}
	if last != nil {
		reply["next_cursor"] = restSearchCursor{Time: last.Time, Session: last.ID}
	}
	return reply, err
}

func (a *restAPI) summaryOf(owner string, s store.Session, checkpoints []store.Checkpoint) restSessionSummary {
	summary := restSessionSummary{
		ID: s.ID, Created: s.Created, Owner: s.Owner, Project: s.Project, Status: a.statusOf(owner, s),
		Checkpoints: len(checkpoints), DisplayName: s.DisplayName, Metadata: s.Metadata,
	}
	for _, c := range checkpoints {
		summary.Bytes += c.Size
	}
	return summary
}
