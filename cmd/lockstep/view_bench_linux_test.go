package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"lockstep/internal/metrics"
	"lockstep/internal/runlog"
	"lockstep/internal/runlog/runlogtest"
)

// BenchmarkView times `lockstep view` on a run of a million episodes, and reports the worst of each figure.
// Every pass starts a new process, with none of the run in the page cache. docs/dashboard.md has the results.
func BenchmarkView(b *testing.B) {
	w := newWorkspace(b)
	writeLongRun(w, "long")
	worst := map[string]float64{}
	note := func(unit string, value float64) { worst[unit] = max(worst[unit], value) }
	timed := func(unit string, work func()) {
		began := time.Now()
		work()
		note(unit, time.Since(began).Seconds())
	}
	random := rand.New(rand.NewPCG(1, 2))
	for b.Loop() {
		evict(w, "long/"+metrics.StepsFile, "long/"+metrics.EpisodesFile, "long/"+metrics.EvalsFile)
		var v viewer
		var run string
		timed("curves-s", func() {
			v = w.view("long")
			v.get(http.StatusOK, "/")
			run = "/api/runs/" + v.runs()[0].Key
			v.get(http.StatusOK, run)
			v.expectSteps(run + "/series")
		})
		for range 20 {
			step := 1 + random.IntN(runlogtest.LongSteps)
			timed("step-s", func() {
				v.expectEpisodes(fmt.Sprintf("%s/episodes?step=%d&limit=1000", run, step), step, runlogtest.LongGroups*runlogtest.LongGroupSize)
			})
			timed("group-s", func() { v.expectEpisodes(fmt.Sprintf("%s/groups/%d/2", run, step), step, runlogtest.LongGroupSize) })
		}
		timed("stats-s", func() { v.expectSteps(run + "/series?stats=1") })
		timed("search-s", func() { v.searchInVain(run) })
		note("peak-MB", residentPeak(w, v.pid)/1e6)
	}
	for unit, value := range worst {
		b.ReportMetric(value, unit)
	}
}

func (v viewer) expectSteps(path string) {
	if got := decode[struct{ Steps []int }](v.t, v.get(http.StatusOK, path)).Steps; len(got) != runlogtest.LongSteps {
		v.t.Fatalf("%s gave %d steps", path, len(got))
	}
}

func (v viewer) expectEpisodes(path string, step, count int) {
	body := v.get(http.StatusOK, path)
	got := decode[struct{ Episodes []struct{ Step int } }](v.t, body).Episodes
	if len(got) != count || got[0].Step != step || got[count-1].Step != step || strings.Contains(body, "tokens_notice") {
		v.t.Fatalf("%s gave %.300s", path, body)
	}
}

// searchInVain makes the server read every episode.
func (v viewer) searchInVain(run string) {
	for cursor := "0"; cursor != ""; {
		page := decode[struct {
			Episodes []runlog.Summary
			Cursor   string
		}](v.t, v.get(http.StatusOK, run+"/episodes?q=nowhere&cursor="+cursor))
		if cursor = page.Cursor; len(page.Episodes) > 0 {
			v.t.Fatalf("found %+v", page.Episodes[0])
		}
	}
}

func writeLongRun(w *workspace, dir string) {
	runlogtest.NewLong(w.t, w.path(dir))
	if model := os.Getenv("LOCKSTEP_BENCH_MODEL"); model != "" {
		modelDir := regexp.MustCompile(`"model_dir": ".*"`)
		w.write(dir+"/run.json", modelDir.ReplaceAllLiteralString(w.read(dir+"/run.json"), fmt.Sprintf(`"model_dir": %q`, model)))
	}
}

func evict(w *workspace, names ...string) {
	for _, name := range names {
		file, err := os.Open(w.path(name))
		check(w.t, err)
		check(w.t, errors.Join(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
	}
}

func residentPeak(w *workspace, pid int) float64 {
	_, rest, _ := strings.Cut(w.read(fmt.Sprintf("/proc/%d/status", pid)), "VmHWM:")
	var kibibytes float64
	_, err := fmt.Sscan(rest, &kibibytes)
	check(w.t, err)
	return 1024 * kibibytes
}
