package analysis

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"lockstep/internal/console"
	"lockstep/internal/secret"
)

const testKey = "sk-0123456789abcdefghijklmn"

var quiet = console.New(io.Discard)

func modelAt(t *testing.T, handler http.HandlerFunc) *Model {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	var secrets secret.Set
	secrets.Add("OPENAI_API_KEY", testKey)
	return &Model{URL: server.URL, Name: "judge", Key: testKey, Cache: t.TempDir(), Passes: 2, Secrets: secrets.ForData()}
}

// scripted returns a model that replies by its instructions, and counts its calls.
func scripted(t *testing.T, replies map[string]func(material string) string) (*Model, *atomic.Int32) {
	calls := &atomic.Int32{}
	return modelAt(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		var request struct{ Messages []struct{ Content string } }
		if json.NewDecoder(r.Body).Decode(&request) != nil || r.URL.Path != "/chat/completions" || r.Header.Get("Authorization") != "Bearer "+testKey {
			t.Errorf("bad request to %s", r.URL)
			return
		}
		reply, _ := json.Marshal(replies[request.Messages[0].Content](request.Messages[1].Content))
		fmt.Fprintf(w, `{"choices": [{"message": {"content": %s}}]}`, reply)
	}), calls
}

func TestPairsAreExplainedClusteredAndCached(t *testing.T) {
	m, calls := scripted(t, map[string]func(string) string{
		pairInstructions: func(material string) string {
			return "<think>hm</think>\x1b[2J" + strings.Split(material, "\n")[1]
		},
		clusterInstructions: func(string) string { return "```json\n{\"luck\": [0, 1, 2, 3, 99, -1]}\n```" },
	})
	for range 2 {
		c := compared(t, "a", "b", "auto")
		check(t, m.ExplainPairs(t.Context(), c.Differences(false), quiet))
		if text := c.String(); !strings.Contains(text, "4  luck") || !strings.Contains(text, `  \x1b[2Jwon-by-a  reward 1`) {
			t.Errorf("got\n%s", text)
		}
		if calls.Load() != 5 {
			t.Errorf("%d calls, want one for each of 4 tasks and one to cluster them", calls.Load())
		}
	}
}

func TestAModelFindsAndExplainsIssues(t *testing.T) {
	m, _ := scripted(t, map[string]func(string) string{
		findInstructions: func(material string) string {
			if strings.Contains(material, "bonus-alone") {
				return `{"issues": [{"title": "idle", "reason": "never finished", "step_refs": [1]}]}`
			}
			return `{"issues": []}`
		},
		issueInstructions: func(string) string { return "because" },
	})
	r := reported(t, "a", ErrorOptions{NoCluster: true})
	before := len(r.Issues)
	check(t, m.Study(t.Context(), r, Wanted{Issues: true, Analyses: true}, quiet))
	if len(r.Issues) != before-2 || r.Found != before-2 || !strings.Contains(r.String(), "bonus-alone  never finished\n         because") {
		t.Errorf("had %d issues, and now\n%s", before, r)
	}
}

func TestAFailingModelLeavesTheReportWhole(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"status 401: wrong key [secret]": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "wrong key "+testKey, http.StatusUnauthorized)
		},
		"status 307": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/other", http.StatusTemporaryRedirect)
		},
		"not a chat completion": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"not the JSON": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"choices": [{"message": {"content": "no"}}]}`)
		},
	} {
		r := reported(t, "a", ErrorOptions{})
		before := r.String()
		err := modelAt(t, handler).Study(t.Context(), r, Wanted{Issues: true}, quiet)
		if err == nil || !strings.Contains(err.Error(), want) || r.String() != before {
			t.Errorf("got %v, want %q, and the report\n%s", err, want, r)
		}
	}
}
