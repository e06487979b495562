//go:build browser

package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-rod/rod/lib/input"

	"lockstep/internal/access"
	"lockstep/internal/dashboard"
	"lockstep/internal/metrics"
	"lockstep/internal/runlog/runlogtest"
	"lockstep/internal/runs"
)

func TestBrowserListsRunsInEveryState(t *testing.T) {
	t.Parallel()
	broken := namedRun(t, "broken", runlogtest.Options{})
	writeLog(t, broken, runs.ManifestFile, "{")
	folders := []string{broken.Dir}
	for _, status := range []string{runs.Running, runs.Finished, runs.Failed, runs.Killed} {
		folders = append(folders, namedRun(t, "run", runlogtest.Options{Status: status, Steps: 2}).Dir)
	}
	p := openTab(t, serveRuns(t, folders...))
	p.waitCount(".runs .status", 5)
	got := slices.Sorted(slices.Values(p.texts(".runs .status")))
	if want := []string{"failed", "finished", "killed", "running", "unreadable"}; !slices.Equal(got, want) {
		t.Errorf("the states are %q, want %q", got, want)
	}

	p.find("input[type=search]").MustInput("unread")
	p.waitCount(".runs .status", 1)
	p.click(".runs .name a")
	p.waitText(".run .notice", runs.ManifestFile)
	p.MustNavigateBack()
	p.waitCount(".runs .status", 1)
}

func TestBrowserSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	address := serveRuns(t)
	p := openTab(t, address)
	p.waitText(".empty", "No runs yet")
	for path, want := range map[string]string{"/runs/gone": "cannot be shown", "/elsewhere": "no such page", "/compare": "Nothing to compare"} {
		p.MustNavigate(address + path).MustWaitLoad()
		p.waitText(".empty", want)
	}
}

func TestBrowserOpensARunThatAppears(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	p := openTab(t, serveRuns(t, folder))
	p.waitText(".empty", "No runs yet")
	run := runlogtest.New(t, folder, runlogtest.Options{Status: runs.Running})
	run.Append(2)
	p.waitPoints(rewardChart, 2)
}

func TestBrowserWaitsForARunThatIsStarting(t *testing.T) {
	t.Parallel()
	run := namedRun(t, "loading", runlogtest.Options{Status: runs.Running})
	if err := os.Remove(run.Path(runs.ManifestFile)); err != nil {
		t.Fatal(err)
	}
	p := openTab(t, serveRuns(t, run.Dir))
	p.waitText(".run .status", "starting")
	p.click(".tabs a:last-child")
	p.waitText(".empty", "No settings yet")
	run.End(runs.Interrupted, "")
	p.waitText(".settings", "trainer.learning_rate")
}

func TestBrowserOutlastsTheServer(t *testing.T) {
	t.Parallel()
	run := namedRun(t, "live", runlogtest.Options{Status: runs.Running, Steps: 2})
	handler := dashboard.Handler(func() []string { return []string{run.Dir} })
	var isDown atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isDown.Load() && r.URL.Path != "/static/icon.svg" { // Chromium asks for that when it likes, and logs a failure
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p := openTab(t, server.URL)
	p.waitPoints(rewardChart, 2)

	isDown.Store(true)
	p.waitText("#offline", "No connection")
	p.waitPoints(rewardChart, 2)
	run.Append(2)
	isDown.Store(false)
	p.waitPoints(rewardChart, 4)
	p.waitCount("#offline[hidden]", 1)

	isDown.Store(true)
	p.click(".tabs a:last-child")
	p.waitText(".empty", "does not answer")
	isDown.Store(false)
	p.waitText(".settings", "trainer.learning_rate")
}

func TestBrowserAsksForTheKey(t *testing.T) {
	t.Parallel()
	key, run := access.NewKey(), namedRun(t, "private", runlogtest.Options{Steps: 2})
	keys, err := access.ReadKeys("", key)
	if err != nil {
		t.Fatal(err)
	}
	folders := func() []string { return []string{run.Dir} }
	server, err := dashboard.Start(dashboard.Options{Folders: folders, Access: access.Options{Address: "127.0.0.1:0", Keys: keys}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	p := openTab(t, server.URL)

	p.find("dialog input").MustInput("wrong").MustType(input.Enter)
	p.waitText("dialog", "That key was refused")
	p.find("dialog input").MustInput(key).MustType(input.Enter)
	p.waitPoints(rewardChart, 2)
	p.MustReload().MustWaitLoad()
	if file := p.download("#export"); !strings.Contains(file, "private") {
		t.Errorf("the CSV is %q", file)
	}
}

func TestBrowserKeepsMarkupAsText(t *testing.T) {
	t.Parallel()
	const markup = `<img class=injected src=x onerror=alert(1)>`
	o := runlogtest.Options{Name: markup, Status: runs.Failed, Error: markup, Steps: 2}
	o.Edit = func(e *metrics.Episode) { e.Rewards[markup] = 1 }
	p := openTab(t, serveRuns(t, namedRun(t, "a", o).Dir, namedRun(t, "b", runlogtest.Options{Steps: 2}).Dir))
	showsAsText := func(selectors ...string) {
		t.Helper()
		for _, selector := range selectors {
			p.waitText(selector, markup)
		}
		p.waitCount(".injected", 0)
	}

	showsAsText(".runs .name", ".runs .reason")
	p.click(".runs input:not(:checked)")
	p.click(".runs input:not(:checked)")
	p.click("#compare")
	p.pointAt(rewardChart, "2")
	showsAsText("#differences a", "#differences td", ".legend", ".tooltip", ".chart h3")
	p.click("#differences th:has(.bad) a")
	showsAsText("h1", ".run .notice", ".chart h3")
	p.click(".tabs a:last-child")
	showsAsText(".settings td")
}

func TestBrowserFollowsTheThemeAndFitsAPhone(t *testing.T) {
	t.Parallel()
	name := strings.Repeat("long", 20)
	p := openTab(t, serveRuns(t, namedRun(t, name, runlogtest.Options{Steps: 2}).Dir))
	const isDark = `(want) => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128 === want`
	p.waitUntil(isDark, false)
	p.prefer("dark")
	p.waitUntil(isDark, true)
	p.click("#theme")
	p.MustReload().MustWaitLoad()
	p.waitUntil(isDark, false)

	p.resize(360, 700)
	for _, view := range [][2]string{{".tabs a", ".curve"}, {".tabs a:last-child", ".settings"}, {".brand", ".runs"}} {
		p.click(view[0])
		p.find(view[1])
		p.waitUntil(`() => document.documentElement.scrollWidth <= 360`)
	}
}
