package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/dashboard"
	"lockstep/internal/runlog/runlogtest"
)

// viewer is a browser at a dashboard.
type viewer struct {
	t   testing.TB
	url string
	pid int
}

func (w *workspace) view(args ...string) viewer {
	w.t.Helper()
	cmd := w.command(append([]string{"view", "--listen", "127.0.0.1:0"}, args...)...)
	stdout, err := cmd.StdoutPipe()
	check(w.t, errors.Join(err, cmd.Start()))
	w.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	url, ready := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ready {
		w.t.Fatalf("got %q in place of the address", line)
	}
	return viewer{w.t, url, cmd.Process.Pid}
}

// get takes a header's name and value, or none.
func (v viewer) get(status int, path string, header ...string) string {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), http.MethodGet, v.url+path, nil)
	check(v.t, err)
	if len(header) > 0 && header[0] == "Host" {
		request.Host = header[1]
	} else if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	reply, err := http.DefaultClient.Do(request)
	check(v.t, err)
	body, err := io.ReadAll(reply.Body)
	check(v.t, errors.Join(err, reply.Body.Close()))
	if reply.StatusCode != status {
		v.t.Fatalf("%s: got %d, want %d: %.300s", path, reply.StatusCode, status, body)
	}
	return string(body)
}

type viewedRun struct{ Key, ID, Name, Status string }

func (v viewer) runs() []viewedRun {
	return decode[struct{ Runs []viewedRun }](v.t, v.get(http.StatusOK, "/api/runs")).Runs
}

func (v viewer) assertShows(want ...string) {
	v.t.Helper()
	var got []string
	for _, run := range v.runs() {
		got = append(got, run.Name+" "+run.Status)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		v.t.Errorf("got the runs %q, want %q", got, want)
	}
}

func TestViewFollowsARealRunUntilItIsKilled(t *testing.T) {
	w := newWorkspace(t)
	v := w.elsewhere().view()
	v.assertShows()
	cmd := w.startUntil("step 2/", "run", "trainer.max_steps=1000000")
	v.assertShows("tiny running")
	run := v.runs()[0]
	assertContains(t, v.get(http.StatusOK, "/api/runs/"+run.Key+"/series"), `"rewards.length":[`)
	assertContains(t, v.get(http.StatusOK, "/api/runs/"+run.Key+"/groups/1/0"), `"pieces":[`)
	assertContains(t, v.get(http.StatusOK, "/api/runs/"+run.Key), `"data.group_size":4`)

	stranger := w.elsewhere() // whose list does not have the run
	stranger.env = append(slices.Clone(w.env), "LOCKSTEP_STATE_DIR="+t.TempDir())
	check(t, os.Mkdir(stranger.path("copy"), 0o777))
	stranger.write("copy/run.json", w.read("runs/tiny/run.json"))
	unlisted := stranger.view(w.path("runs/tiny"))
	unlisted.assertShows("tiny running")
	w.view(stranger.path("copy")).assertShows("tiny/copy killed")

	check(t, cmd.Process.Kill())
	_ = cmd.Wait()
	for _, v := range []viewer{v, unlisted, w.elsewhere().view("tiny"), w.elsewhere().view(run.ID[:8])} {
		v.assertShows("tiny killed")
	}
}

func TestViewShowsOnlyTheRunsThatAreNamed(t *testing.T) {
	w := newWorkspace(t)
	for _, dir := range []string{"runs/a", "runs/b", "private"} {
		runlogtest.New(t, w.path(dir), runlogtest.Options{Steps: 1})
	}
	check(t, os.Symlink(w.path("private"), w.path("runs/link")))
	named, project := w.view("a", "runs/a"), w.elsewhere().view(w.dir)
	runlogtest.New(t, w.path("runs/later"), runlogtest.Options{})
	named.assertShows("a finished")
	project.assertShows("a finished", "b finished", "later finished")
	w.view("runs/link").assertShows("private finished")
	named.get(http.StatusNotFound, "/api/runs/"+project.runs()[0].Key)

	assertContains(t, w.fail("view", "a", "nothing"), `"nothing" is not the id, name or folder`)
	w.write("runs/b/run.json", `{"version": 2}`)
	assertContains(t, w.fail("view", "b"), "has version 2")
	project.assertShows("a finished", "b unreadable", "later finished")
}

func TestViewHasTheAccessRulesOfServe(t *testing.T) {
	w := newWorkspace(t)
	assertContains(t, w.fail("view", "--listen", "0.0.0.0:0"), "other machines can reach")
	open := w.view()
	open.get(http.StatusForbidden, "/api/runs", "Host", "rebound.example")
	open.get(http.StatusForbidden, "/api/runs", "Origin", "http://other.example")
	assertContains(t, w.fail("view", "--listen", strings.TrimPrefix(open.url, "http://")), "is in use")

	key := strings.TrimSpace(w.succeed("view", "--new-key").stdout)
	w.write("keys", key)
	guarded := w.view("--keys", "keys")
	for _, path := range []string{"/api/runs", "/%61pi/runs", "//api/runs", "/static/../api/runs", "/api/export.csv?runs=a"} {
		guarded.get(http.StatusUnauthorized, path)
	}
	guarded.get(http.StatusOK, "/api/runs", "Authorization", "Bearer "+key)
	guarded.get(http.StatusOK, "/static/main.js")
	assertContains(t, guarded.get(http.StatusOK, "/runs/any/config"), "<html")
}

func TestRunServesItsDashboardThoughThePortIsBusy(t *testing.T) {
	w := newWorkspace(t)
	if busy, err := new(net.ListenConfig).Listen(t.Context(), "tcp", dashboard.DefaultAddress); err == nil { // else it is busy already
		defer func() { _ = busy.Close() }()
	}
	cmd := w.command("run", "--view", "--output", "my run", "trainer.max_steps=1000000")
	pipe, err := cmd.StderrPipe()
	check(t, errors.Join(err, cmd.Start()))
	stderr, v := bufio.NewReader(pipe), viewer{t: t}
	for line := ""; !strings.HasPrefix(line, "step 2/"); {
		line, err = stderr.ReadString('\n')
		check(t, err)
		_, _ = fmt.Sscanf(line, "view %s", &v.url)
	}
	v.assertShows("tiny/my run running")
	check(t, cmd.Process.Signal(os.Interrupt))
	rest, err := io.ReadAll(stderr)
	check(t, err)
	_ = cmd.Wait()
	assertContains(t, string(rest), "/my run'\n")
	assertContains(t, string(rest), "again: lockstep view '")
}
