//go:build browser

package dashboard_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/dashboard"
	"lockstep/internal/metrics"
	"lockstep/internal/runlog/runlogtest"
	"lockstep/model/chat"
)

// scriptedRollouts writes a run whose episodes script changes. It is told each one's place in its group.
func scriptedRollouts(t *testing.T, o runlogtest.Options, script func(e *metrics.Episode, place int)) string {
	written := 0
	o.Edit = func(e *metrics.Episode) {
		script(e, written%o.GroupSize)
		written++
	}
	return runlogtest.New(t, filepath.Join(t.TempDir(), "scripted"), o).Dir
}

// openRollouts shows a run's list of episodes, and returns the path under which the run's views are.
func openRollouts(t *testing.T, folder string) (p *tab, run string) {
	p = openTab(t, serveRuns(t, folder))
	p.waitText(".tabs a", "Curves")
	run = p.address()
	p.visit(run + "/rollouts")
	return p, run
}

// visit loads a path afresh, as a pasted link would.
func (p *tab) visit(path string) {
	p.MustNavigate(p.MustEval(`() => location.origin`).Str() + path).MustWaitLoad()
}

// waitTexts waits until the elements that match the selector have exactly these texts.
func (p *tab) waitTexts(selector string, want ...string) {
	p.t.Helper()
	p.waitUntil(`(selector, want) => JSON.stringify(want) ===
		JSON.stringify([...document.querySelectorAll(selector)].map((e) => e.textContent))`, selector, want)
}

func (p *tab) back() { p.MustEval(`() => history.back()`) }

func exchange(question, reply string) []chat.Message {
	return []chat.Message{{Role: "user", Content: question}, {Role: "assistant", Content: reply}}
}

// answer is a trajectory of one turn, whose reward is named correct.
func answer(question, reply string, reward metrics.Number) metrics.Trajectory {
	return metrics.Trajectory{
		Messages: exchange(question, reply), Turns: 1, Reward: reward, Rewards: map[string]metrics.Number{"correct": reward},
		Sequences: []metrics.Sequence{byteSequence(question, reply)},
	}
}

// byteSequence has a token for each byte, as the made-up runs' tokenizer allows. Every other part is sampled.
func byteSequence(parts ...string) metrics.Sequence {
	var s metrics.Sequence
	for i, part := range parts {
		for _, b := range []byte(part) {
			s.Tokens, s.Mask, s.Logprobs = append(s.Tokens, int32(b)), append(s.Mask, i%2), append(s.Logprobs, 0)
		}
	}
	return s
}

// numberedReplies makes the reply "STEP/PLACE", and the reward the step plus a tenth of the place.
func numberedReplies(e *metrics.Episode, place int) {
	e.Trajectory = answer("Ask "+e.Row, fmt.Sprintf("%d/%d", e.Step, place), metrics.Number(e.Step)+metrics.Number(place)/10)
}

func TestBrowserFiltersRollouts(t *testing.T) {
	t.Parallel()
	const replies = ".episode-row .preview"
	p, run := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 3, Groups: 1, GroupSize: 2}, func(e *metrics.Episode, place int) {
		numberedReplies(e, place)
		e.Truncated = e.Step == 1 && place == 1
		if e.Step == 2 && place == 0 {
			e.Errors = []string{"the judge is down"}
		}
	}))
	p.waitTexts(replies, "3/1", "3/0", "2/1", "2/0", "1/1", "1/0")

	p.click(`[aria-label="Previous step"]`)
	p.waitTexts(replies, "3/1", "3/0")
	p.click(`[aria-label="Previous step"]`)
	p.waitTexts(replies, "2/1", "2/0")
	p.click(`[name=error]`)
	p.waitTexts(replies, "2/0")
	p.waitAddress(run + "/rollouts?step=2&error=1")

	p.click(".episode-row")
	p.waitText(".ending", "the judge is down")
	p.back()
	p.waitTexts(replies, "2/0")

	p.click(`[aria-label="Next step"]`)
	p.waitText(".empty", "No episode matches")
	p.click(".empty a")
	p.waitCount(replies, 6)
	p.find("[name=min]").MustInput("1.05")
	p.find("[name=max]").MustInput("3")
	p.waitTexts(replies, "3/0", "2/1", "2/0", "1/1")
	p.find("[name=q]").MustInput("/1")
	p.waitTexts(replies, "2/1", "1/1")
	p.waitTexts(".episode-row mark", "/1", "/1")
	p.click("[name=truncated]")
	p.waitTexts(replies, "1/1")

	p.visit(run + "/rollouts?from=2&order=asc")
	p.waitTexts(replies, "2/0", "2/1", "3/0", "3/1")
	p.click(".chip")
	p.waitCount(replies, 6)
	p.waitAddress(run + "/rollouts?order=asc")
}

func TestBrowserStopsAndContinuesAScan(t *testing.T) {
	t.Parallel()
	folder := scriptedRollouts(t, runlogtest.Options{Steps: 4, Groups: 1, GroupSize: 1}, numberedReplies)
	handler, turns := dashboard.Handler(func() []string { return []string{folder} }), make(chan struct{}, 1)
	// A slow disk: each request of a scan waits for its turn, and finds one episode.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/episodes") {
			select {
			case <-turns:
			case <-r.Context().Done():
			}
			r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "limit=100", "limit=1", 1)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p := openTab(t, server.URL)
	p.click(`.tabs a[href$="/rollouts"]`)

	turns <- struct{}{}
	p.waitText(".scan", "Read 25% of the log")
	p.click(".scan button")
	turns <- struct{}{}
	p.waitText(".scan", "Stopped at 50% of the log, with 2 episodes")
	close(turns)
	p.click(".scan button")
	p.waitTexts(".episode-row .preview", "4/0", "3/0", "2/0", "1/0")
}

func TestBrowserOffersNewerRollouts(t *testing.T) {
	t.Parallel()
	live := runlogtest.New(t, filepath.Join(t.TempDir(), "live"), runlogtest.Options{Steps: 1, Planned: 9, Groups: 1, Status: "running"})
	p, _ := openRollouts(t, live.Dir)
	p.waitCount(".episode-row", 4)
	live.Append(1)
	p.click(".newer:not([hidden])")
	p.waitCount(".episode-row", 8)
}

func TestBrowserShowsAGroupSideBySide(t *testing.T) {
	t.Parallel()
	p, run := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 2, Groups: 1, GroupSize: 3}, func(e *metrics.Episode, place int) {
		e.Trajectory = answer("Name a prime.", "Two.", 1)
		if e.Step == 2 {
			e.Trajectory = answer("Name a prime.", []string{"Four.", "Five.", "Six."}[place], []metrics.Number{0, 1, 0.25}[place])
			e.Advantage = []metrics.Number{-0.8, 1.1, -0.3}[place]
		}
	}))
	p.click(`a[href$="/groups/2/0"]`)
	p.waitTexts(".passage", "Name a prime.", "Five.", "Six.", "Four.")
	p.waitTexts(".episode-card .advantage", "+1.1", "-0.3", "-0.8")
	p.waitTexts(".episode-card .component", "correct 1", "correct 0.25", "correct 0")
	p.waitTexts(".contrast .share > *", "correct", "0.125", "1", "+0.875")
	p.waitCount(".equal-rewards", 0)
	p.click(".episode-card header a")
	p.waitTexts(".agent .passage", "Name a prime.", "Five.")

	p.visit(run + "/groups/1/0")
	p.waitText(".equal-rewards", "All 3 rewards are equal (1). Every advantage is 0")
	p.waitTexts(".passage", "Name a prime.", "Two.", "Two.", "Two.")
	p.visit(run + "/groups/9/0")
	p.waitText(".empty", "no such rollout")
}

func TestBrowserShowsAConversation(t *testing.T) {
	t.Parallel()
	var messages []chat.Message
	if err := json.Unmarshal([]byte(`[
		{"role": "user", "content": "An example"},
		{"role": "assistant", "content": "Its answer"},
		{"role": "user", "content": "The task"},
		{"role": "assistant", "content": "opened by the template</think>\n\nLet me look.",
			"tool_calls": [{"function": {"name": "search", "arguments": "{\"for\": 1}"}}]},
		{"role": "tool", "name": "search", "content": {"hits": 2}},
		{"role": "assistant", "reasoning_content": "in a key", "content": "<thought>a plan</thought>\n<python>\nprint(1 / 0)\n</python>"},
		{"role": "user", "content": "before\nError: division by zero"},
		{"role": "assistant", "content": [{"type": "thinking", "thinking": "in a part"}, {"type": "text", "text": "<think>cut off"}]}
	]`), &messages); err != nil {
		t.Fatal(err)
	}
	p, _ := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 1, Groups: 1, GroupSize: 1}, func(e *metrics.Episode, _ int) {
		e.Messages, e.Turns, e.Truncated, e.FinishMessage, e.ErrorMessage = messages, 3, true, "Done.", "no steps remain"
	}))
	p.click(".episode-row")
	p.waitTexts(".message h4", "User", "Example reply", "User",
		"Model · turn 1", "Result of search", "Model · turn 2", "Environment", "Model · turn 3")
	p.waitTexts(".thinking .passage", "opened by the template", "in a key", "a plan", "in a part", "cut off")
	p.waitTexts(".model .text", "Let me look.")
	p.waitTexts(".call b, .call .passage, .code .passage", "search", `{"for": 1}`, "print(1 / 0)")
	p.waitTexts(".output, .part.error", `{"hits":2}`, "before\n", "Error: division by zero")
	p.waitTexts(".ending .passage", "Done.", "no steps remain", "It reached a limit on length.")
}

func TestBrowserShadesTokens(t *testing.T) {
	t.Parallel()
	p, _ := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 1, Groups: 1, GroupSize: 1}, func(e *metrics.Episode, _ int) {
		s := byteSequence("Q:", "abc", "out", "é")
		copy(s.Logprobs[2:], []float32{-0.01, -1, -7})
		s.Untrained = []int{0, 0, 0, 0, 0, 0, 0, 0, 1, 1}
		e.Sequences = []metrics.Sequence{s}
	}))
	p.click(".episode-row")
	p.click(`.switch a[href*="view=tokens"]`)
	p.waitTexts(".sequence .prompt, .sequence .context", "Q:", "out")
	p.waitTexts(".sequence .trained", "a", "b", "c")
	p.waitTexts(".sequence .untrained", "", "é")
	p.waitTexts(".trained.shade0, .trained.shade2, .trained.shade4", "a", "b", "c")
	p.waitTexts(".token-legend b", "3", "2", "2", "3")
	p.waitUntil(`() => new Set([...document.querySelectorAll('.sequence .trained')].map(
		(token) => getComputedStyle(token).backgroundColor)).size === 3`)

	p.find(".sequence .shade2").MustHover()
	p.waitTexts(".token-tip:not([hidden]) b", "-1", "36.8%", "yes", "98, at 3")
	p.visit(p.address())
	p.waitCount(".sequence", 1)
}

func TestBrowserWalksTheSubagentTree(t *testing.T) {
	t.Parallel()
	p, _ := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 1, Groups: 1, GroupSize: 1}, func(e *metrics.Episode, _ int) {
		e.Trajectory = answer("Make a bed", "A bed.", 1)
		e.Children = []metrics.Trajectory{answer("Make wool", "Wool.", 0.5), answer("Make planks", "Planks.", 0.25)}
		e.Children[1].Children = []metrics.Trajectory{answer("Get logs", "Logs.", 0)}
		e.Children[1].Children[0].ErrorMessage = "no trees"
	}))
	p.waitTexts(".episode-row .badge", "error", "3 sub-agents")
	p.click(`a[href*="/groups/"]`)
	p.waitTexts(".episode-card .badge", "error", "3 sub-agents")
	p.click(".episode-card header a")
	p.waitTexts(".agents .reward", "1", "0.5", "0.25", "0")
	p.waitTexts(".agents ul ul ul .preview", "Get logs")
	root := p.address()

	p.click(`[data-agent="2.1"]`)
	p.waitAddress(root + "&agent=2.1")
	p.waitTexts(".agent .passage", "Get logs", "Logs.", "no trees")
	p.back()
	p.waitTexts(".agent .passage", "Make a bed", "A bed.")

	p.visit(root + "&agent=1")
	p.waitTexts(".agent .passage", "Make wool", "Wool.")
	p.waitTexts(".agents [aria-current] .name", "Sub-agent 1")
	p.visit(root + "&agent=3.1")
	p.waitText(".empty", "no such sub-agent")
}

func TestBrowserComparesEarlyAndLate(t *testing.T) {
	t.Parallel()
	const replies = ".early-late .model .passage"
	p, run := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 7, Groups: 1, GroupSize: 3}, func(e *metrics.Episode, place int) {
		if e.Step == 2 {
			e.Row = "rare & odd.jsonl:1"
		}
		numberedReplies(e, place)
	}))
	p.click(`[data-group="4/0"] a[href*="/prompt"]`)
	p.waitTexts(replies, "1/1", "7/1")
	p.waitTexts(".given .passage", "Ask train.jsonl:1")
	p.waitTexts(".contrast .total td", "1.1", "7.1", "+6")
	p.waitCount(".visits-chart .dot", 3)
	p.click(".late .picker button")
	p.waitTexts(replies, "1/1", "7/2")

	p.click("input[name=early]") // in its middle
	p.waitTexts(replies, "4/1", "7/1")
	p.visit(p.address())
	p.waitTexts(replies, "4/1", "7/1")

	p.visit(run + "/rollouts?step=2")
	p.click(`a[href*="/prompt"]`)
	p.waitText(".notice", "sampled only once, at step 2")
	p.waitTexts(".early-late .passage", "Ask rare & odd.jsonl:1", "2/1", "Ask train.jsonl:1", "7/1")
}

func TestBrowserKeepsModelOutputText(t *testing.T) {
	t.Parallel()
	const (
		markup = `<img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;`
		text   = markup + "\x1b[2J\x00\u202egnp.exe\u2066\u009b"
		shown  = markup + `\x1b[2J\x00\u{202e}gnp.exe\u{2066}\x9b`
	)
	p, _ := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 2, Groups: 1, GroupSize: 2}, func(e *metrics.Episode, place int) {
		e.Row, e.Trajectory = text, answer(text, text, 1)
		e.Messages = append(e.Messages, chat.ToolResult(chat.Call{Name: text}, text), chat.Message{Role: "assistant", Content: text})
		e.Turns, e.Advantage, e.Rewards = 2, metrics.Number(place)-0.5, map[string]metrics.Number{text: 1}
		e.FinishMessage, e.ErrorMessage, e.Errors, e.ToolErrors = text, text, []string{text}, []string{text}
		e.Sequences = []metrics.Sequence{byteSequence(text, text)}
		e.Children = []metrics.Trajectory{e.Trajectory}
	}))
	for _, view := range []struct{ link, holder string }{
		{`a[href*="/groups/"]`, ".episode-card .passage"},
		{`a[href*="/prompt"]`, ".early-late .passage"},
		{`.episode-card header a`, ".agent .passage"},
		{`a[href*="view=tokens"]`, ".sequence"},
		{`.trail a`, ".episode-row .preview"},
	} {
		p.click(view.link)
		p.waitText(view.holder, shown)
		if p.MustEval(`() => Boolean(window.ran || document.querySelector('main img, main script'))`).Bool() {
			t.Errorf("%s took text for HTML", p.address())
		}
		if strings.ContainsAny(p.texts("main")[0], "\x1b\x00\u202e\u2066\u009b") {
			t.Errorf("%s holds a control character", p.address())
		}
		p.resize(360, 800)
		p.waitUntil(`() => document.documentElement.scrollWidth <= 360`)
		p.resize(1280, 900)
	}
}

func TestBrowserShowsLargeRollouts(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("Thirty bytes of one long line\n", 1000)
	p, _ := openRollouts(t, scriptedRollouts(t, runlogtest.Options{Steps: 2, Groups: 1, GroupSize: 64}, func(e *metrics.Episode, place int) {
		e.Trajectory = answer("Go on.", "Wait.", metrics.Number(place))
		e.Messages[1].Content = long
		earlier := slices.Repeat([]chat.Message{{Role: "assistant", Content: "Wait."}}, 20)
		e.Messages, e.Turns = slices.Insert(e.Messages, 1, earlier...), 21
		if place == 63 {
			e.Sequences = []metrics.Sequence{byteSequence("Go on.", long)}
		}
	}))
	p.waitCount(".episode-row", 100)
	p.click(`[data-group="1/0"] .episode-row`)
	p.waitCount(".agent", 1)
	p.back()
	p.waitUntil(`() => {
		const top = document.querySelector('[data-group="1/0"] .episode-row')?.getBoundingClientRect().top;
		return top > 0 && top < innerHeight;
	}`)
	p.click(".scan button")
	p.waitCount(".episode-row", 128)
	p.waitCount(".episodes section", 2)

	p.click(`a[href*="/groups/"]`)
	p.waitCount(".episode-card", 64)
	p.click(".episode-card .conversation > .more")
	p.waitCount(".episode-card:first-child .message", 21)

	p.click(".episode-card header a")
	p.click(".agent .passage .more")
	p.waitText(".passage", long[:len(long)-1])
	p.click(`a[href*="view=tokens"]`)
	p.waitCount(".sequence .trained", len(long))
}

func TestBrowserSaysWhyThereAreNoRollouts(t *testing.T) {
	t.Parallel()
	for reason, o := range map[string]runlogtest.Options{"This run has no rollouts": {Type: "sft", Steps: 2}, "No rollouts yet": {}} {
		p, _ := openRollouts(t, runlogtest.New(t, filepath.Join(t.TempDir(), "run"), o).Dir)
		p.waitText(".empty", reason)
	}
}
