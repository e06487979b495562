package main

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"lockstep/internal/metrics"
	"lockstep/internal/runlog"
	"lockstep/internal/runlog/runlogtest"
)

const (
	viewedSteps     = 10_000
	viewedGroups    = 25
	viewedGroupSize = 4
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
			step := 1 + random.IntN(viewedSteps)
			timed("step-s", func() {
				v.expectEpisodes(fmt.Sprintf("%s/episodes?step=%d&limit=1000", run, step), step, viewedGroups*viewedGroupSize)
			})
			timed("group-s", func() { v.expectEpisodes(fmt.Sprintf("%s/groups/%d/2", run, step), step, viewedGroupSize) })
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
	if got := decode[struct{ Steps []int }](v.t, v.get(http.StatusOK, path)).Steps; len(got) != viewedSteps {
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

// writeLongRun repeats the lines of a short run under new step numbers, with as many stats as an environment logs.
func writeLongRun(w *workspace, dir string) {
	const distinct = 30
	lengthen := func(e *metrics.Episode) {
		e.Messages, e.Sequences = slices.Repeat(e.Messages, 3), slices.Repeat(e.Sequences, 3)
	}
	runlogtest.New(w.t, w.path(dir), runlogtest.Options{Steps: distinct, Groups: viewedGroups, GroupSize: viewedGroupSize, Edit: lengthen})
	if model := os.Getenv("LOCKSTEP_BENCH_MODEL"); model != "" {
		modelDir := regexp.MustCompile(`"model_dir": ".*"`)
		w.write(dir+"/run.json", modelDir.ReplaceAllLiteralString(w.read(dir+"/run.json"), fmt.Sprintf(`"model_dir": %q`, model)))
	}
	stats := `"stats":{`
	for i := range 80 {
		stats += fmt.Sprintf(`"train/reward/part_%d/avg":%v,`, i, 1/float64(i+3))
	}
	for _, name := range []string{metrics.StepsFile, metrics.EpisodesFile, metrics.EvalsFile} {
		byStep := make([][][2]string, distinct) // a line is what comes before its number, and what after
		for line := range strings.Lines(strings.ReplaceAll(w.read(dir+"/"+name), `"stats":{`, stats)) {
			step := decode[struct{ Step int }](w.t, line).Step
			before, after, _ := strings.Cut(line, `"step":`+strconv.Itoa(step))
			byStep[step%distinct] = append(byStep[step%distinct], [2]string{before, after})
		}
		file, err := os.Create(w.path(dir + "/" + name))
		check(w.t, err)
		out := bufio.NewWriterSize(file, 1<<20)
		for step := 1; step <= viewedSteps; step++ {
			for _, line := range byStep[step%distinct] {
				_, _ = fmt.Fprintf(out, `%s"step":%d%s`, line[0], step, line[1])
			}
		}
		check(w.t, errors.Join(out.Flush(), file.Sync()))
		info, err := file.Stat()
		check(w.t, errors.Join(err, file.Close()))
		w.t.Logf("%s has %.1f MB", name, float64(info.Size())/1e6)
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
