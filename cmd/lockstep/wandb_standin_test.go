//go:build wandb

package main

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

const wandbKey = "Zq7x0123456789abcdef0123456789abcdefZq7x"

// wandbStandIn answers as much of W&B's protocol as a run needs. It appends every line of history that it is sent,
// so a step that is sent twice shows.
type wandbStandIn struct {
	*httptest.Server

	mu   sync.Mutex
	runs map[string]*standInRun // by id
	// trouble, if set, sees each request first, and returns true if it has dealt with it.
	trouble  func(http.ResponseWriter, *http.Request) bool
	requests int
}

type standInRun struct {
	fields   map[string]any // the variables of UpsertBucket
	history  []string
	summary  string
	exitCode *int
}

func newWandBStandIn(t *testing.T) *wandbStandIn {
	s := &wandbStandIn{runs: map[string]*standInRun{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *wandbStandIn) cause(trouble func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trouble = trouble
}

func (s *wandbStandIn) run(id string) standInRun {
	s.mu.Lock()
	defer s.mu.Unlock()
	if run := s.runs[id]; run != nil {
		return standInRun{run.fields, slices.Clone(run.history), run.summary, run.exitCode}
	}
	return standInRun{}
}

func (s *wandbStandIn) requestCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

func (s *wandbStandIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var content io.Reader = r.Body
	if r.Header.Get("Content-Encoding") == "gzip" {
		if unzipped, err := gzip.NewReader(r.Body); err == nil {
			content = unzipped
		}
	}
	body, _ := io.ReadAll(content) // what is cut off does not parse
	s.mu.Lock()
	s.requests++
	trouble := s.trouble
	s.mu.Unlock()
	if trouble != nil && trouble(w, r) {
		return
	}
	if _, key, _ := r.BasicAuth(); key != wandbKey && r.Method != http.MethodPut {
		http.Error(w, `{"errors": [{"message": "unknown key `+key+`"}]}`, http.StatusUnauthorized)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var answer any = object{}
	if strings.HasSuffix(r.URL.Path, "/file_stream") {
		s.stream(s.runs[path.Base(path.Dir(r.URL.Path))], body)
	} else if r.URL.Path == "/graphql" {
		answer = object{"data": s.query(body)}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

var operationName = regexp.MustCompile(`(?:query|mutation)\s+(\w+)`)

func (s *wandbStandIn) query(body []byte) object {
	var q struct {
		Query     string
		Variables object
	}
	_ = json.Unmarshal(body, &q)
	id, _ := q.Variables["name"].(string)
	switch operation := append(operationName.FindStringSubmatch(q.Query), "", "")[1]; operation {
	case "UpsertBucket":
		return s.upsert(id, q.Variables)
	case "RunResumeStatus":
		return object{"model": object{"id": "project", "bucket": s.runs[id].status(id)}}
	case "Viewer":
		return object{"viewer": object{"id": "user", "entity": "team", "username": "user"}}
	case "CreateRunFiles":
		names, _ := q.Variables["files"].([]any)
		var files []object
		for _, name := range names {
			files = append(files, object{"name": name, "uploadUrl": s.URL + "/upload"})
		}
		return object{"createRunFiles": object{"runID": "run", "uploadHeaders": []string{}, "files": files}}
	}
	return object{}
}

func (s *wandbStandIn) upsert(id string, fields object) object {
	if s.runs[id] == nil {
		s.runs[id] = &standInRun{fields: object{}, summary: "{}"}
	}
	run := s.runs[id]
	for name, value := range fields {
		if value != nil {
			run.fields[name] = value
		}
	}
	project := object{"id": "project", "name": run.fields["project"], "entity": object{"id": "team", "name": "team"}}
	return object{"upsertBucket": object{"bucket": object{"id": id, "name": id, "displayName": run.fields["displayName"], "project": project}}}
}

func (r *standInRun) status(id string) any {
	if r == nil {
		return nil
	}
	tail, _ := json.Marshal(append([]string{}, r.history[max(0, len(r.history)-1):]...))
	return object{
		"id": id, "name": id, "config": r.fields["config"], "summaryMetrics": r.summary, "wandbConfig": `{"t": 1}`,
		"historyLineCount": len(r.history), "historyTail": string(tail), "eventsLineCount": 0, "eventsTail": "[]", "logLineCount": 0,
	}
}

func (s *wandbStandIn) stream(run *standInRun, body []byte) {
	var update struct {
		Files    map[string]struct{ Content []string }
		ExitCode *int `json:"exitcode"`
	}
	if json.Unmarshal(body, &update) != nil || run == nil {
		return
	}
	run.history, run.exitCode = append(run.history, update.Files["wandb-history.jsonl"].Content...), update.ExitCode
	if summaries := update.Files["wandb-summary.json"].Content; len(summaries) > 0 {
		run.summary = summaries[len(summaries)-1]
	}
}
