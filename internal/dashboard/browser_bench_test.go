//go:build browser

package dashboard_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"lockstep/internal/dashboard"
	"lockstep/internal/runlog/runlogtest"
)

// BenchmarkBrowser times an open tab from the request for an address to the frame that shows it, on a run of
// a million episodes, and reports the worst of each figure. docs/dashboard.md has the results.
func BenchmarkBrowser(b *testing.B) {
	folder := runlogtest.NewLong(b, filepath.Join(b.TempDir(), "long")).Dir
	origin := serveRuns(b, folder)
	p, run := openTab(b, origin+"/static/icon.svg"), origin+"/runs/"+dashboard.Key(folder)
	random := rand.New(rand.NewPCG(1, 2))
	var curves, rollouts time.Duration
	for b.Loop() {
		curves = max(curves, p.timeToShow(run, func() { p.find(rewardChart + " .curve") }))
		for range 5 {
			address := fmt.Sprintf("%s/rollouts?step=%d", run, 1+random.IntN(runlogtest.LongSteps))
			rollouts = max(rollouts, p.timeToShow(address, func() {
				p.waitCount(".episode-row", runlogtest.LongGroups*runlogtest.LongGroupSize)
			}))
		}
	}
	b.ReportMetric(curves.Seconds(), "curves-s")
	b.ReportMetric(rollouts.Seconds(), "step-s")
}

func (p *tab) timeToShow(address string, wait func()) time.Duration {
	began := time.Now()
	p.MustNavigate(address).MustWaitLoad()
	wait()
	// A task that is queued as a frame begins runs once that has been painted.
	p.MustEval(`() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))`)
	return time.Since(began)
}
