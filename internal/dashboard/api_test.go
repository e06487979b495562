package dashboard

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"lockstep/internal/metrics"
	"lockstep/internal/runlog"
	"lockstep/internal/runlog/runlogtest"
	"lockstep/internal/runs"
	"lockstep/internal/statedir"
	"lockstep/model/chat"
)

// site is a dashboard of one made-up run.
type site struct {
	*runlogtest.Run
	t       *testing.T
	handler http.Handler
	api     string // the run's path
}

func newSite(t *testing.T, o runlogtest.Options) *site {
	t.Setenv(statedir.Variable, t.TempDir())
	run := runlogtest.New(t, filepath.Join(t.TempDir(), "my run"), o)
	return &site{run, t, Handler(func() []string { return []string{run.Dir} }), "/api/runs/" + Key(run.Dir)}
}

func (s *site) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) expect(status int, path string) string {
	s.t.Helper()
	reply := httptest.NewRecorder()
	s.handler.ServeHTTP(reply, httptest.NewRequestWithContext(s.t.Context(), http.MethodGet, path, nil))
	if reply.Code != status {
		s.t.Fatalf("%s: got %d, want %d: %.300s", path, reply.Code, status, reply.Body)
	}
	return reply.Body.String()
}

func fetch[T any](s *site, path string) (value T) {
	s.t.Helper()
	s.check(json.Unmarshal([]byte(s.expect(http.StatusOK, s.api+path)), &value))
	return value
}

func (s *site) read(name string) string {
	text, err := os.ReadFile(s.Path(name))
	s.check(err)
	return string(text)
}

func (s *site) write(name, text string) { s.check(os.WriteFile(s.Path(name), []byte(text), 0o666)) }

// find follows a search to its end.
func (s *site) find(query string) (all []runlog.Summary) {
	s.t.Helper()
	for cursor := ""; ; {
		page := fetch[struct {
			Episodes []runlog.Summary
			Cursor   string
		}](s, "/episodes?"+query+"&cursor="+cursor)
		if all, cursor = append(all, page.Episodes...), page.Cursor; cursor == "" {
			return all
		}
	}
}

type curves struct {
	Cursor string
	Reset  bool
	Steps  []int
	Series map[string][]metrics.Number
	Evals  map[string]runlog.Eval
}

func TestCurvesFollowALiveRunAndItsRewinding(t *testing.T) {
	s := newSite(t, runlogtest.Options{Status: runs.Running, Steps: 3, Planned: 20})
	first := fetch[curves](s, "/series")
	marks, err := metrics.Ends(s.Dir)
	s.check(err)
	s.Append(2)
	whole := s.read(metrics.StepsFile)
	s.write(metrics.StepsFile, whole[:len(whole)-1])
	second := fetch[curves](s, "/series?cursor="+first.Cursor)
	s.write(metrics.StepsFile, whole)
	third := fetch[curves](s, "/series?cursor="+second.Cursor)
	if got := fmt.Sprint(first.Steps, second.Steps, third.Steps, second.Reset || third.Reset); got != "[1 2 3] [4] [5] false" {
		t.Errorf("got the steps %s", got)
	}

	late := s.find("step=5")[3]
	_, err = metrics.Rewind(s.Dir, 3, marks)
	s.check(err)
	s.expect(http.StatusGone, fmt.Sprintf("%s/episodes/%d?step=5", s.api, late.Offset))
	for _, tail := range []string{"", `{"step":4,"note":"` + strings.Repeat("longer than before", 200) + "\"}\n"} {
		s.write(metrics.StepsFile, s.read(metrics.StepsFile)+tail)
		if again := fetch[curves](s, "/series?cursor="+third.Cursor); !again.Reset || again.Steps[0] != 1 {
			t.Errorf("after rewinding: reset is %t, with the steps %v", again.Reset, again.Steps)
		}
	}
}

func TestCurvesHaveDerivedValuesAndGaps(t *testing.T) {
	s := newSite(t, runlogtest.Options{Steps: 10})
	if got := fetch[curves](s, "/series").Evals; fmt.Sprint(got["held_out.reward_mean"].Steps, got["validation.reward_mean"].Steps) != "[0 10] [10]" {
		t.Errorf("got the evaluations %v", got)
	}
	s.write(metrics.StepsFile, "\ufeff"+`{"step":1,"kl":null,"step_seconds":4,"sample_seconds":3,"tokens_sampled":80,"episodes":8,"truncated":2,"stats":{"a/b":5}}`+"\r\n"+
		`{"step":2,"lo`+"\x00\n"+`{"step":3,"kl":0.5,"rewards":{"x":-1},"groups":4,"uniform_groups":3}`+"\n")
	got := fetch[curves](s, "/series?stats=1")
	for name, want := range map[string]string{
		"kl": "[NaN 0.5]", "rewards.x": "[NaN -1]", "length_mean": "[10 NaN]", "truncated_share": "[0.25 NaN]",
		"uniform_share": "[NaN 0.75]", "tokens_per_second": "[20 NaN]", "train_seconds": "[1 NaN]", "stats.a/b": "[5 NaN]",
	} {
		if fmt.Sprint(got.Series[name]) != want {
			t.Errorf("%s is %v, want %s", name, got.Series[name], want)
		}
	}
	if _, sent := fetch[curves](s, "/series").Series["stats.a/b"]; sent {
		t.Error("stats came unasked")
	}
}

func TestFiltersAgreeWithTheEpisodesThatWereWritten(t *testing.T) {
	var written []metrics.Episode
	s := newSite(t, runlogtest.Options{Steps: 7, Edit: func(e *metrics.Episode) {
		if len(written)%9 == 0 {
			e.Reward = metrics.Number(math.NaN())
		}
		written = append(written, *e)
	}})
	for query, keeps := range map[string]func(metrics.Episode) bool{
		"limit=7":                   func(metrics.Episode) bool { return true },
		"step=4&group=0":            func(e metrics.Episode) bool { return e.Step == 4 && e.Group == 0 },
		"from=2&to=5&max=0.5":       func(e metrics.Episode) bool { return e.Step >= 2 && e.Step <= 5 && e.Reward <= 0.5 },
		"from=7&min=0&limit=1":      func(e metrics.Episode) bool { return e.Step == 7 && e.Reward >= 0 },
		"truncated=1":               func(e metrics.Episode) bool { return e.Truncated },
		"row=train.jsonl:1&limit=4": func(e metrics.Episode) bool { return e.Row == "train.jsonl:1" },
		"error=1": func(e metrics.Episode) bool {
			return len(e.ToolErrors) > 0 || len(e.Children) > 0 && len(e.Children[0].ToolErrors) > 0
		},
	} {
		var want, up, down []string
		for _, e := range slices.DeleteFunc(slices.Clone(written), func(e metrics.Episode) bool { return !keeps(e) }) {
			want = append(want, fmt.Sprint(e.Step, e.Group, e.Reward))
		}
		for _, e := range s.find(query) {
			up = append(up, fmt.Sprint(e.Step, e.Group, e.Reward))
		}
		for _, e := range slices.Backward(s.find(query + "&order=desc")) {
			down = append(down, fmt.Sprint(e.Step, e.Group, e.Reward))
		}
		if len(want) == 0 || !slices.Equal(up, want) || !slices.Equal(down, want) {
			t.Errorf("%s: got %v, and backwards %v, want %v", query, up, down, want)
		}
	}
	visits := fetch[struct{ Visits []runlog.Visit }](s, "/visits?row=train.jsonl:1").Visits
	mean := (written[1].Reward + written[2].Reward + written[3].Reward) / 3 // the first is unscored
	if len(visits) != 3 || visits[2].Step != 7 || visits[0].RewardMean != mean {
		t.Errorf("got the visits %v, want steps 1, 4 and 7, the first with %v", visits, mean)
	}
}

func TestSearchSeesTextAsAReaderDoes(t *testing.T) {
	s := newSite(t, runlogtest.Options{})
	s.write(metrics.EpisodesFile, `{"step":1,"messages":[{"role":"user","content":"Say \"Hi\"\n\u003cb\u003e \u00c9t\u00e9 a\/b ΟΔΟΣ"}]}
{"step":2,"messages":[{"role":"assistant","content":[{"type":"thinking","thinking":"Peek at the tests"}]}]}
{"step":3,"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"bash","arguments":"{\"command\":\"echo \\\"ok\\\"\"}"}}]}]}
{"step":4,"messages":[],"children":[{"messages":[{"role":"user","content":"deep"}],"errors":["Boom"]}],"sequences":[{"tokens":[12345]}]}
`)
	for text, want := range map[string]int{
		`say "hi"`: 1, "\n<B>": 1, "éTÉ": 1, "a/b": 1, "οδος": 1, "peek AT": 2, `echo "ok"`: 3, "bash": 3, "DEEP": 4, "boom": 4,
		"u003c": 0, "content": 0, "assistant": 0, "12345": 0,
	} {
		found := s.find("q=" + url.QueryEscape(text))
		if len(found) != min(want, 1) || want > 0 && found[0].Step != want {
			t.Errorf("%q: got %v, want step %d", text, found, want)
		}
	}
}

func TestAnEpisodesPiecesSpellItsText(t *testing.T) {
	s := newSite(t, runlogtest.Options{Steps: 2})
	summary := s.find("step=2&group=2")[0]
	type trajectory struct {
		Messages  []chat.Message
		Sequences []struct{ Pieces []string }
		Children  []trajectory
		Tokens    int
		Notice    string `json:"tokens_notice"`
	}
	path := fmt.Sprintf("/episodes/%d", summary.Offset)
	episode := fetch[trajectory](s, path)
	for _, agent := range []trajectory{episode, episode.Children[0].Children[0]} {
		pieces := agent.Sequences[0].Pieces
		if !strings.HasPrefix(strings.Join(pieces, ""), agent.Messages[0].Content+"\n<think>") || pieces[slices.Index(pieces, "×")-1] != "" {
			t.Errorf("got the pieces %q for %q", pieces, agent.Messages[0].Content)
		}
	}
	if summary.Children != 3 || summary.Prompt != "What is 60 × 10?" || !strings.HasPrefix(summary.Reply, "The answer") {
		t.Errorf("got the summary %+v", summary)
	}
	light := fetch[struct{ Episodes []trajectory }](s, "/groups/2/2?sequences=0").Episodes
	if len(light) != 4 || light[0].Tokens != summary.Tokens || light[0].Sequences != nil || light[0].Children[0].Sequences != nil {
		t.Errorf("without sequences, got the group %+v", light)
	}

	s.write(runs.ManifestFile, strings.Replace(s.read(runs.ManifestFile), `"model_dir": "`, `"model_dir": "/moved`, 1))
	if bare := fetch[trajectory](s, path); bare.Sequences[0].Pieces != nil || !strings.HasPrefix(bare.Notice, "the tokenizer of") {
		t.Errorf("without a tokenizer, got %+v", bare)
	}
	s.expect(http.StatusNotFound, fmt.Sprintf("%s/episodes/%d", s.api, summary.Offset+1))
	s.expect(http.StatusNotFound, s.api+"/groups/2/9")
}

func TestARunShowsItsState(t *testing.T) {
	s := newSite(t, runlogtest.Options{Status: runs.Running, Steps: 2})
	expectState := func(status, message string, steps int) {
		t.Helper()
		if got := fetch[runlog.Run](s, ""); got.Status != status || !strings.Contains(got.Error, message) || got.StepsDone != steps {
			t.Errorf("got %+v, want %s at step %d", got, status, steps)
		}
	}
	expectState(runs.Running, "", 2)
	manifest := s.read(runs.ManifestFile)
	s.check(os.Remove(s.Path(runs.ManifestFile)))
	expectState(runs.Starting, "", 2)
	s.write(runs.ManifestFile, manifest)
	s.Kill()
	expectState(runs.Killed, "", 2)
	s.End(runs.Failed, "the disk is full")
	expectState(runs.Failed, "the disk is full", 2)
	for _, name := range []string{metrics.StepsFile, metrics.EpisodesFile} {
		s.check(os.Remove(s.Path(name)))
	}
	expectState(runs.Failed, "", 0)
	if len(fetch[curves](s, "/series").Steps)+len(s.find("order=desc")) != 0 {
		t.Error("missing logs are not empty")
	}
	s.write(runs.ManifestFile, `{"version": 2, "steps": "many"}`)
	expectState(runlog.Unreadable, "has version 2", 0)
	s.expect(http.StatusUnprocessableEntity, s.api+"/series")
}

func TestNothingOutsideTheRunIsRead(t *testing.T) {
	s := newSite(t, runlogtest.Options{Steps: 1})
	other := runlogtest.New(t, filepath.Join(s.Dir, "..", "other"), runlogtest.Options{Steps: 1, Name: "private"})
	for _, key := range []string{Key(other.Dir), "other", "..%2Fother", url.PathEscape(other.Dir)} {
		s.expect(http.StatusNotFound, "/api/runs/"+key+"/series")
		s.expect(http.StatusNotFound, "/api/export.csv?runs="+key)
	}
	s.expect(http.StatusNotFound, "/static/..%2Fapi.go")
	s.check(os.Remove(s.Path(metrics.StepsFile)))
	s.check(syscall.Mkfifo(s.Path(metrics.StepsFile), 0o666))
	s.expect(http.StatusInternalServerError, s.api+"/series")
	for _, name := range []string{metrics.EpisodesFile, runs.ManifestFile} {
		s.check(os.Remove(s.Path(name)))
		s.check(os.Symlink(other.Path(name), s.Path(name)))
		if name == metrics.EpisodesFile {
			s.expect(http.StatusInternalServerError, s.api+"/episodes")
		}
	}
	if list := s.expect(http.StatusOK, "/api/runs"); strings.Contains(list, "private") {
		t.Errorf("a linked manifest was read: %s", list)
	}
}

func TestBadParametersAreNamed(t *testing.T) {
	s := newSite(t, runlogtest.Options{Steps: 1})
	for path, name := range map[string]string{
		"/episodes?step=x": "step", "/episodes?to=0": "to", "/episodes?min=NaN": "min", "/episodes?order=up": "order",
		"/episodes?cursor=-1": "cursor", "/episodes/99999999999999999999": "offset", "/groups/1/-1": "group", "/visits": "row",
	} {
		if body := s.expect(http.StatusBadRequest, s.api+path); !strings.Contains(body, name+" must be") {
			t.Errorf("%s: got %s", path, body)
		}
	}
}

func TestCSVKeepsTextAsTextAndNumbersAsNumbers(t *testing.T) {
	for name, want := range map[string]string{
		`=HYPERLINK("x")`: `'=HYPERLINK("x")`, "-1+2": "'-1+2", " @sum": "' @sum", "\t+1": "'\t+1", "a;=1": "a;'=1", "a-b, c": "a-b, c",
	} {
		s := newSite(t, runlogtest.Options{Name: name})
		s.write(metrics.StepsFile, `{"step":1,"loss":-0.5,"kl":null,"=1":2,"rewards":{"=cmd":-3}}`+"\n"+`{"step":2,"kl":1e-9}`+"\n")
		s.write(metrics.EvalsFile, `{"step":2,"name":"@e","intervals":{"loss":{"value":7}}}`+"\n")
		rows, err := csv.NewReader(strings.NewReader(s.expect(http.StatusOK, "/api/export.csv?runs="+Key(s.Dir)))).ReadAll()
		s.check(err)
		got := map[string]string{}
		for i, column := range rows[0] {
			got[column] = rows[1][i] + "|" + rows[2][i]
		}
		delete(got, "run_id")
		if !maps.Equal(got, map[string]string{
			"run": want + "/my run|" + want + "/my run", "step": "1|2", "'=1": "2|", "kl": "|1e-09", "loss": "-0.5|", "rewards.=cmd": "-3|", "eval.@e.loss": "|7",
		}) {
			t.Errorf("%q: got %q", name, rows)
		}
	}
}
