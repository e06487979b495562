package trace

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestASubagentStandsUnderItsOwnParent(t *testing.T) {
	r := &Rollout{Trajectories: []*Trajectory{
		{ID: "root"}, {ID: "first", Parent: &Parent{ID: "root"}}, {ID: "second", Parent: &Parent{ID: "root"}},
		{ID: "grandchild", Parent: &Parent{ID: "first"}}, {ID: "loop", Parent: &Parent{ID: "loop"}},
	}}
	const want = "root\n  sub-agent first\n    sub-agent grandchild\n  sub-agent second\nsub-agent loop\n"
	if got := strings.ReplaceAll(r.String(), "  reward -  0 steps  unfinished", ""); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestALoggedSubagentIsNamedByItsRequest(t *testing.T) {
	const line = `{"step": 1, "row": "a:1", "messages": [], "children": [{"messages": ` +
		`[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "count"}]}]}`
	var shown strings.Builder
	for r := range sound(t, write(t, filepath.Join(t.TempDir(), "log.jsonl"), line+"\n")).Rollouts {
		shown.WriteString(r.String())
	}
	if !strings.Contains(shown.String(), "sub-agent count  reward") {
		t.Errorf("got\n%s", &shown)
	}
}
