package hub

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func (m *mockHub) leavePartial(content string) {
	must(m.t, os.MkdirAll(filepath.Dir(m.weightsBlob()), 0o777))
	must(m.t, os.WriteFile(m.weightsBlob()+".incomplete", []byte(content), 0o666))
}

func TestBrokenConnectionsResumeWhileTheyMakeProgress(t *testing.T) {
	m := newMockHub(t)
	m.onStorage = func(w http.ResponseWriter, r *http.Request) bool {
		m.sendPart(w, r, 1000)
		return true
	}
	m.requireModel(weightsFile)
	if got := m.takeRequests("storage"); len(got) != 10 || got[9] != "storage GET model.safetensors bytes=9000-" {
		t.Errorf("requests: %q", got)
	}
}

func TestAStalledDownloadIsRetried(t *testing.T) {
	m := newMockHub(t)
	var stalled atomic.Bool
	m.onStorage = func(w http.ResponseWriter, r *http.Request) bool {
		if stalled.Swap(true) {
			return false
		}
		m.sendPart(w, r, 10)
		<-r.Context().Done()
		return true
	}
	s := m.settings()
	s.stallTimeout = 500 * time.Millisecond
	_, err := resolveName(t.Context(), modelName, s, Options{})
	must(t, err)
}

func TestTemporaryRefusalsAreRetried(t *testing.T) {
	m := newMockHub(t)
	var count atomic.Int32
	m.onHub = func(w http.ResponseWriter, _ *http.Request) bool {
		status := []int{0, http.StatusTooManyRequests, http.StatusBadGateway}[count.Add(1)%3]
		if status != 0 {
			w.WriteHeader(status)
		}
		return status != 0
	}
	m.requireModel(configFile, weightsFile)
}

func TestCancellingKeepsWhatArrived(t *testing.T) {
	m := newMockHub(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m.onStorage = func(w http.ResponseWriter, r *http.Request) bool {
		if ctx.Err() != nil {
			return false
		}
		if r.Header.Get("Range") != "" {
			cancel()
			<-r.Context().Done()
			return true
		}
		m.sendPart(w, r, 4000)
		return true
	}
	if _, err := resolveName(ctx, modelName, m.settings(), Options{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	m.takeRequests("")
	m.requireModel(weightsFile)
	requireLines(t, m.takeRequests("storage"), "storage GET model.safetensors bytes=4000-")
}

func TestAnyLeftoverEndsInTheRightFile(t *testing.T) {
	whole := strings.Repeat("0123456789", 1000)
	for leftover, want := range map[string][]string{
		whole:       nil,
		whole + "x": {"storage GET model.safetensors"},
		"wrong":     {"storage GET model.safetensors bytes=5-", "storage GET model.safetensors"},
	} {
		m := newMockHub(t)
		m.leavePartial(leftover)
		m.requireModel(weightsFile)
		requireLines(t, m.takeRequests("storage"), want...)
	}
}

func TestAServerThatIgnoresRanges(t *testing.T) {
	m := newMockHub(t)
	m.leavePartial("01234")
	m.onStorage = func(w http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Range")
		m.sendPart(w, r, 100)
		return true
	}
	_, err := m.resolve(Options{})
	errorSays(t, err, "run the command again")

	m.onStorage = func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Range")
		return false
	}
	m.takeRequests("")
	m.requireModel(weightsFile)
	requireLines(t, m.takeRequests("storage"), "storage GET model.safetensors bytes=100-")
}

func TestCorruptContentIsNeverPublished(t *testing.T) {
	for _, name := range []string{weightsFile, tokenizerFile} {
		for _, extra := range []int{0, 7} {
			m := newMockHub(t)
			m.onHub = func(w http.ResponseWriter, r *http.Request) bool {
				corrupt := r.Method == http.MethodGet && filepath.Base(r.URL.Path) == name
				if corrupt {
					_, _ = w.Write(make([]byte, len(m.files[name])+extra))
				}
				return corrupt
			}
			_, err := m.resolve(Options{})
			errorSays(t, err, name, "checksum")
			m.onHub = nil
			m.requireModel(name)
		}
	}
}

func TestConcurrentCallersDownloadOnce(t *testing.T) {
	m := newMockHub(t)
	s := m.settings()
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			if _, err := resolveName(t.Context(), modelName, s, Options{}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	requireLines(t, m.takeRequests("storage"), "storage GET model.safetensors")
	m.requireModel(weightsFile)
}

func TestProgressLinesEndAtAHundredPercent(t *testing.T) {
	var shown strings.Builder
	p := newProgress(&shown, "weights", 3<<20, 1<<20)
	p.set(3 << 20)
	p.close()
	requireLines(t, strings.Split(shown.String(), "\n"),
		"Downloading weights (3.0 MiB), resuming after 1.0 MiB", "  100%  3.0 MiB of 3.0 MiB", "")
}
