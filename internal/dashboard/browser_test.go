//go:build browser

package dashboard_test

// The rig that drives the page in headless Chromium: `make check-browser`.

import (
	"cmp"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	"lockstep/internal/dashboard"
)

// patience is how long a test waits for the page, on a machine that may be busy.
const patience = 60 * time.Second

var chromium *rod.Browser

func TestMain(m *testing.M) {
	process, err := startChromium()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%v\nInstall chromium, or name another build of it in LOCKSTEP_CHROMIUM.\n", err)
		os.Exit(1)
	}
	defer process.Cleanup()
	defer chromium.MustClose()
	m.Run()
}

func startChromium() (*launcher.Launcher, error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv("LOCKSTEP_CHROMIUM"), "chromium"))
	if err != nil {
		return nil, err
	}
	// Given a program, the launcher downloads none. Chromium refuses to start its sandbox as root.
	process := launcher.New().Bin(program).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("no-first-run").Set("disable-sync").
		Set("disable-background-networking").Set("disable-component-update").Set("hide-scrollbars").
		Set("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost")
	address, err := process.Launch()
	if err != nil {
		return nil, err
	}
	chromium = rod.New().ControlURL(address).NoDefaultDevice()
	return process, chromium.Connect()
}

// serveRuns shows the folders on a loopback port until the test ends, and returns the address.
func serveRuns(t testing.TB, folders ...string) string {
	server := httptest.NewServer(dashboard.Handler(func() []string { return folders }))
	t.Cleanup(server.Close)
	return server.URL
}

// A tab is a page with storage of its own. Its test fails if the page logs an error, throws one, breaks its content
// security policy or asks another origin for anything.
type tab struct {
	*rod.Page
	t testing.TB

	mu       sync.Mutex
	problems []string
}

// openTab loads an address in a light window of 1280 by 900.
func openTab(t testing.TB, address string) *tab {
	t.Helper()
	profile := chromium.MustIncognito()
	p := &tab{Page: profile.MustPage().WithPanic(func(failure any) { t.Fatal(failure) }), t: t}
	p.watch(address)
	t.Cleanup(func() {
		profile.MustClose()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, problem := range p.problems {
			t.Error(problem)
		}
	})
	p.resize(1280, 900)
	p.prefer("light")
	p.MustNavigate(address).MustWaitLoad()
	return p
}

func (p *tab) watch(address string) {
	home, err := url.Parse(address)
	p.check(err)
	go p.EachEvent(func(e *proto.RuntimeExceptionThrown) {
		p.complain("the page threw: %s", e.ExceptionDetails.Exception.Description)
	}, func(e *proto.RuntimeConsoleAPICalled) {
		if e.Type == proto.RuntimeConsoleAPICalledTypeError {
			p.complain("the page logged: %s %s", e.Args[0].Description, e.Args[0].Value)
		}
	}, func(e *proto.LogEntryAdded) {
		// Chromium logs every refused request, but those to /api are the page's to handle.
		isHandled := e.Entry.Source == proto.LogLogEntrySourceNetwork && strings.Contains(e.Entry.URL, "/api/")
		if e.Entry.Level == proto.LogLogEntryLevelError && !isHandled {
			p.complain("Chromium logged: %s %s", e.Entry.Text, e.Entry.URL)
		}
	}, func(e *proto.NetworkRequestWillBeSent) {
		if !strings.HasPrefix(strings.TrimPrefix(e.Request.URL, "blob:"), home.Scheme+"://"+home.Host+"/") {
			p.complain("the page asked another origin for %s", e.Request.URL)
		}
	})()
}

func (p *tab) complain(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.problems = append(p.problems, fmt.Sprintf(format, args...))
}

func (p *tab) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *tab) resize(width, height int) { p.MustSetViewport(width, height, 1, false) }

// prefer sets the system's theme: light or dark.
func (p *tab) prefer(theme string) {
	features := []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: theme}}
	p.check(proto.EmulationSetEmulatedMedia{Features: features}.Call(p))
}

// waitUntil waits for a JavaScript function of args to return something true.
func (p *tab) waitUntil(function string, args ...any) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		if p.MustEval(`(...args) => Boolean((`+function+`)(...args))`, args...).Bool() {
			return
		}
	}
	p.t.Fatalf("never true: %s %q\nat %s, which says:\n%.2000s", function, args, p.address(), p.texts("body"))
}

// waitText waits until a visible element that matches the selector holds the text.
func (p *tab) waitText(selector, text string) {
	p.t.Helper()
	p.waitUntil(`(selector, text) => [...document.querySelectorAll(selector)].some(
		(element) => element.checkVisibility() && element.textContent.includes(text))`, selector, text)
}

// waitCount waits until exactly so many elements match the selector.
func (p *tab) waitCount(selector string, count int) {
	p.t.Helper()
	p.waitUntil(`(selector, count) => document.querySelectorAll(selector).length === count`, selector, count)
}

// waitAddress waits until the path and query are these.
func (p *tab) waitAddress(address string) {
	p.t.Helper()
	p.waitUntil(`(address) => location.pathname + location.search === address`, address)
}

// find waits for an element.
func (p *tab) find(selector string) *rod.Element {
	p.t.Helper()
	p.waitUntil(`(selector) => document.querySelector(selector)`, selector)
	return p.Timeout(patience).MustElement(selector)
}

func (p *tab) click(selector string) {
	p.t.Helper()
	p.find(selector).MustClick()
}

// texts returns the text of each element that matches the selector now.
func (p *tab) texts(selector string) []string {
	var texts []string
	result := p.MustEval(`(selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent)`, selector)
	for _, text := range result.Arr() {
		texts = append(texts, text.Str())
	}
	return texts
}

func (p *tab) address() string {
	return p.MustEval(`() => location.pathname + location.search`).Str()
}
