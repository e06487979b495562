package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const loadClients = 8

// fate is what a client does about one of its samples.
type fate int

const (
	collected   fate = iota
	reconnected      // it drops a poll, and polls again
	cancelled
	abandoned // it never asks for the result
	halfSent  // a first try breaks off in the body
	streamed  // on the OpenAI route, and it leaves after the first bytes
)

var fates = []fate{collected, collected, collected, reconnected, reconnected, cancelled, abandoned, halfSent}

// load is one burst of samples, from clients that each have a key and an adapter. The first client leaves
// while its samples are outstanding.
type load struct {
	server          *served
	samples, tokens int
	seed            uint64

	submitted        sync.WaitGroup // no result is asked for before that
	finished, failed atomic.Int64
	outstanding      float64 // the futures that the server was working on when the last had been submitted
}

func loadKey(client int) string { return fmt.Sprint("tml-client-", client) }

func serveForLoad(t testing.TB, flags ...string) *served {
	w := newWorkspace(t)
	var keys []string
	for client := range loadClients {
		keys = append(keys, loadKey(client))
	}
	w.env = append(w.env, "LOCKSTEP_API_KEYS="+strings.Join(keys, ","))
	return w.serve(flags...)
}

// loadClient is a caller with a sampler of its own weights.
type loadClient struct {
	*caller
	sampler string
	leaves  bool
	first   []sequence // its sample number 0
}

func (l *load) run() {
	clients := make([]*loadClient, loadClients)
	for i := range clients {
		c := l.server.trainer(loadKey(i))
		c.step()
		clients[i] = &loadClient{caller: c, leaves: i == 0, sampler: c.onModel("save_weights_for_sampler", object{"sampling_session_seq_id": 0}).Sampler}
	}
	random := rand.New(rand.NewPCG(l.seed, 0))
	var all sync.WaitGroup
	l.submitted.Add(l.samples)
	for i := range l.samples {
		c, number, f := clients[i%loadClients], i/loadClients, fates[random.IntN(len(fates))]
		if number == 0 {
			f = collected
		}
		all.Go(func() { l.report(f, l.sample(c, number, f)) })
		if random.IntN(20) == 0 {
			all.Go(func() { l.report(streamed, l.leaveStream(c)) })
		}
	}
	l.submitted.Wait()
	l.outstanding = l.server.metrics()["lockstep_tinker_futures"]
	clients[0].finish()
	all.Wait()
	for _, c := range clients[1:] {
		if alone := c.do("asample", l.request(c, 0, l.samples)).Sequences; !reflect.DeepEqual(alone, c.first) {
			c.t.Errorf("a sample is %v alone, but was %v in the crowd", alone, c.first)
		}
		c.finish()
	}
}

func (l *load) report(f fate, err error) {
	if err != nil {
		l.server.t.Errorf("a sample of fate %d: %v", f, err)
	}
}

func (c *loadClient) finish() {
	c.do("sessions/"+c.session+"/finish", object{"reason": object{"type": "success"}})
}

// request asks for exactly l.tokens tokens: an empty stop turns the model's own off.
func (l *load) request(c *loadClient, number, seqID int) object {
	return object{
		"sampling_session_id": c.sampler, "seq_id": seqID, "prompt": tokensOf(1, 2, 3, 4+number%50),
		"sampling_params": object{"max_tokens": l.tokens, "seed": number, "strict_seed": true, "stop": []int{}},
	}
}

func (l *load) sample(c *loadClient, number int, f fate) error {
	ctx := c.t.Context()
	var err error
	if f == halfSent {
		err = c.hangUp("asample", `{"sampling_session_id":`, 1000)
	}
	future, submitErr := c.post(ctx, "asample", l.request(c, number, number))
	l.submitted.Done()
	if err = errors.Join(err, submitErr); err != nil || f == abandoned {
		return err
	}
	l.submitted.Wait()
	switch f {
	case reconnected:
		poll := fmt.Sprintf(`{"request_id": %q}`, future.Request)
		err = c.hangUp("retrieve_future", poll, len(poll))
	case cancelled:
		_, err = c.post(ctx, "cancel_future", object{"request_id": future.Request})
	}
	var result tinkerReply
	if err == nil {
		result, err = c.await(ctx, future.Request)
	}
	if number == 0 {
		c.first = result.Sequences
	}
	return l.judge(c, f, result, err)
}

// judge accepts a whole sample, or a failure that the client asked for and that says so.
func (l *load) judge(c *loadClient, f fate, result tinkerReply, err error) error {
	switch s := result.Sequences; {
	case err == nil && len(s) == 1 && len(s[0].Tokens) == l.tokens && len(s[0].Logprobs) == l.tokens:
		l.finished.Add(1)
	case f == cancelled && strings.Contains(result.Error, "cancelled"),
		c.leaves && (statusOf(err) == http.StatusNotFound || strings.Contains(result.Error, "finished its session")):
		l.failed.Add(1)
	default:
		return errors.Join(err, fmt.Errorf("got %+v", result))
	}
	return nil
}

// hangUp sends a request that announces so many bytes, and closes the connection without reading.
func (c *loadClient) hangUp(route, body string, length int) error {
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.url, "http://"))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(conn, "POST /api/v1/%s HTTP/1.1\r\nHost: localhost\r\nX-API-Key: %s\r\nContent-Length: %d\r\n\r\n%s", route, c.key, length, body)
	return errors.Join(err, conn.Close())
}

func (l *load) leaveStream(c *loadClient) error {
	stream, err := c.open(c.t.Context(), "/v1/completions", object{"model": c.sampler, "prompt": "a", "max_tokens": 2000, "n": 2, "stream": true})
	if c.leaves && statusOf(err) == http.StatusNotFound {
		return nil
	}
	if err != nil {
		return err
	}
	_, err = io.ReadFull(stream, make([]byte, 1))
	return errors.Join(err, stream.Close())
}

// metrics returns the series by name. Only those without labels are sure to be there.
func (s *served) metrics() map[string]float64 {
	s.t.Helper()
	text, err := (&caller{served: s, key: loadKey(0)}).fetch(s.t.Context(), "/metrics", nil)
	check(s.t, err)
	values := map[string]float64{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 2 {
			values[fields[0]], err = strconv.ParseFloat(fields[1], 64)
			check(s.t, err)
		}
	}
	return values
}

// held are the series that must return to what they were, and by how much each may stay above that.
func held() map[string]float64 {
	return map[string]float64{
		"go_goroutines": 2, "lockstep_http_connections": 0, "lockstep_http_body_bytes": 0, "lockstep_panics_total": 0,
		"lockstep_completions_running": 0, "lockstep_completions_waiting": 0, "lockstep_pages_used": 0,
		"lockstep_trainers": 0, "lockstep_samplers": 0, "lockstep_adapter_device_bytes": 0, "lockstep_adapter_host_bytes": 0,
		"lockstep_tinker_sessions": 0, "lockstep_tinker_futures": 0, "lockstep_tinker_queue_bytes": 0, "lockstep_tinker_result_bytes": 0,
		"lockstep_openai_choices": 0,
	}
}

// settle waits until no series is above its level by more than its margin, and returns the metrics then.
func (s *served) settle(level, margins map[string]float64) map[string]float64 {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	for ; ; time.Sleep(100 * time.Millisecond) {
		s.http.CloseIdleConnections()
		now := s.metrics()
		var above []string
		for name, margin := range margins {
			if value, shown := now[name]; !shown || value > level[name]+margin {
				above = append(above, fmt.Sprintf("%s is %v (shown: %v), and was %v", name, value, shown, level[name]))
			}
		}
		if len(above) == 0 {
			return now
		}
		if ctx.Err() != nil {
			s.t.Fatalf("after the load:\n%s", strings.Join(above, "\n"))
		}
	}
}

func TestServeEndsALoadCleanly(t *testing.T) {
	t.Parallel()
	// The device has room for a few of the clients' adapters, so they take turns.
	s := serveForLoad(t, "--max-rank", "16", "--trainers", "1", "--samplers", "2")
	level := s.metrics()
	l := &load{server: s, samples: 160, tokens: 24, seed: 1}
	l.run()
	after := s.settle(level, held())
	if l.finished.Load() < int64(l.samples)/2 || after["lockstep_adapter_evictions_total"] == 0 {
		t.Errorf("%d samples finished, with %v evictions", l.finished.Load(), after["lockstep_adapter_evictions_total"])
	}
}

// BenchmarkServeLoad checks each burst as the test does, and memory too. Give it several, with -benchtime 5x.
func BenchmarkServeLoad(b *testing.B) {
	const heap, resident, mebibyte = "go_memstats_heap_alloc_bytes", "process_resident_memory_bytes", 1 << 20
	s := serveForLoad(b)
	level, margins := s.metrics(), held()
	// Go never frees the records of goroutines, of which a burst has some thousands.
	margins[heap], margins[resident] = 8*mebibyte, 64*mebibyte
	b.Logf("at the start: heap %.1f MiB, resident %.1f MiB", level[heap]/mebibyte, level[resident]/mebibyte)
	for seed := uint64(0); b.Loop(); seed++ {
		l := &load{server: s, samples: 2000, tokens: 256, seed: seed}
		l.run()
		b.StopTimer()
		after := s.settle(level, margins)
		b.Logf("%.0f outstanding, %d finished, %d failed cleanly; then heap %.1f MiB, resident %.1f MiB, %.0f goroutines",
			l.outstanding, l.finished.Load(), l.failed.Load(), after[heap]/mebibyte, after[resident]/mebibyte, after["go_goroutines"])
		b.StartTimer()
	}
}
