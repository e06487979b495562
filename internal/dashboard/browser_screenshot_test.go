//go:build browser

package dashboard_test

import (
	"flag"
	"os"
	"testing"
	"time"
)

// The flags of TestScreenshot, which also takes a picture of a dashboard that is running:
//
//	go test -tags browser ./internal/dashboard -run Screenshot -url http://127.0.0.1:PORT/runs -png $PWD/runs.png
var (
	shotURL    = flag.String("url", "", "the page to take a picture of")
	shotFile   = flag.String("png", "", "where to save the picture")
	shotTheme  = flag.String("theme", "light", "light or dark")
	shotWidth  = flag.Int("width", 1440, "of the window")
	shotHeight = flag.Int("height", 0, "of the window; 0 is the whole page")
	shotScale  = flag.Float64("scale", 1, "pixels of the picture for each of the page")
)

func TestScreenshot(t *testing.T) {
	address := *shotURL
	if address == "" {
		address = serveRuns(t)
	}
	p := openTab(t, address)
	p.prefer(*shotTheme)
	picture := p.screenshot(*shotWidth, *shotHeight)
	if *shotFile != "" {
		p.check(os.WriteFile(*shotFile, picture, 0o644))
	}
}

// screenshot returns a PNG of the page once it has loaded. A height of 0 takes all of it.
func (p *tab) screenshot(width, height int) []byte {
	p.resize(width, 600)
	p.waitUntil(`() => page.innerText && !page.style.minHeight`)
	if height == 0 {
		height = p.MustEval(`() => document.documentElement.scrollHeight`).Int()
	}
	p.MustSetViewport(width, height, *shotScale, false)
	time.Sleep(300 * time.Millisecond) // for the charts that have come into view
	return p.MustScreenshot()
}
