package cuda

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lockstep/internal/cuda/emulator"
)

func useEmulatedCards(t *testing.T) {
	emulator.Use(t)
	t.Setenv("LOCKSTEP_EMULATOR_DEVICES", "3")
	folder, err := os.MkdirTemp("", "ranks") // shorter than t.TempDir, since an ID must hold its name
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	t.Setenv("TMPDIR", folder)
}

func wantFailure(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error is %v, want one with %q", err, part)
		}
	}
}

func testCollectives(t *testing.T, size int) {
	t.Run(fmt.Sprint("ranks=", size), func(t *testing.T) {
		g, peers := joinPeers(t, size, "exercises")
		if err := errors.Join(exercise(g), g.Close()); err != nil {
			t.Fatal(err)
		}
		for i, p := range peers {
			if err := p.Wait(); err != nil {
				t.Errorf("rank %d: %v", i+1, err)
			}
		}
	})
}

// testStuckPeer gives up on a collective that is under way, after which the card must still work.
func testStuckPeer(t *testing.T) {
	b := open(t)
	g, _ := joinPeers(t, 2, "is stuck")
	g.timeout = 200 * time.Millisecond
	buffer := alloc(t, b, 4)
	wantFailure(t, g.Sum(t.Context(), buffer.Addr, 1), "rank 0 of 2", "has not answered for 200ms")
	_, err := g.Broadcast(t.Context(), nil)
	wantFailure(t, err, "has not answered")
	b.Upload(buffer, []byte("fine"))
	if got := download(t, b, buffer); string(got) != "fine" {
		t.Errorf("the card returns %q", got)
	}
}

func TestGroupEmulated(t *testing.T) {
	useEmulatedCards(t)
	testCollectives(t, 1)
	testCollectives(t, 3)
	t.Run("stuck peer", testStuckPeer)
}

func TestGroupOnGPU(t *testing.T) {
	openGPU(t)
	count, err := Count()
	if err != nil {
		t.Fatal(err)
	}
	testCollectives(t, 1)
	if count == 1 {
		t.Log("there is one card, so nothing has travelled between cards")
		return
	}
	testCollectives(t, count)
	t.Run("stuck peer", testStuckPeer)
}

func TestGroupFailsWithItsPeer(t *testing.T) {
	useEmulatedCards(t)
	for behaviour, want := range map[string]string{
		"dies":       "remote error: rank 1 has gone",
		"goes wrong": "this one calls AllGather of 8, and rank 1 calls AllReduce of 0",
	} {
		t.Run(behaviour, func(t *testing.T) {
			g, _ := joinPeers(t, 2, behaviour)
			_, err := g.AllGather(t.Context(), nil)
			wantFailure(t, err, want)
		})
	}
}

func TestGroupGivesUpWhenCancelledAndFreesTheCard(t *testing.T) {
	useEmulatedCards(t)
	free := open(t).Info().Free
	g, _ := joinPeers(t, 2, "is stuck")
	// The stand-in takes memory at its first collective, as NCCL may.
	if taken := free - open(t).Info().Free; taken <= exchangeBytes {
		t.Errorf("joining took %d bytes, which leaves NCCL's own to be taken later", taken)
	}
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	if _, err := g.AllGather(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("error is %v", err)
	}
	if left := open(t).Info().Free; left != free {
		t.Errorf("%d bytes are free, and %d were", left, free)
	}
}

func TestJoinGroupSaysWhatIsWrong(t *testing.T) {
	useEmulatedCards(t)
	for want, spoil := range map[string]func(*testing.T, *GroupOptions){
		"has not answered for 50ms":    func(_ *testing.T, o *GroupOptions) { o.Timeout = 50 * time.Millisecond },
		"this one has 3":               func(_ *testing.T, o *GroupOptions) { o.ID = o.ID[:3] },
		"has no rank 2":                func(_ *testing.T, o *GroupOptions) { o.Rank = 2 },
		"there is no GPU 3":            func(_ *testing.T, o *GroupOptions) { o.GPU = 3 },
		"pip install nvidia-nccl-cu12": func(t *testing.T, _ *GroupOptions) { t.Setenv("LOCKSTEP_NCCL", "absent.so") },
		"has no ncclGetVersion":        func(t *testing.T, _ *GroupOptions) { t.Setenv("LOCKSTEP_NCCL", "libc.so.6") },
		"2.18.1, which is too old":     func(t *testing.T, _ *GroupOptions) { t.Setenv("LOCKSTEP_EMULATOR_NCCL_VERSION", "21801") },
		"two ranks are on one card": func(t *testing.T, o *GroupOptions) {
			p := peer{*o, "dies"}
			p.Rank = 1
			startPeer(t, p)
		},
	} {
		t.Run(want, func(t *testing.T) {
			place := newPlace(t, 2)
			spoil(t, &place)
			_, err := JoinGroup(t.Context(), place)
			wantFailure(t, err, want)
		})
	}
}

func TestNCCLIsFoundWherePipPutsIt(t *testing.T) {
	environment := filepath.Join(t.TempDir(), "my [venv]")
	library := filepath.Join(environment, "lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2")
	if err := errors.Join(os.MkdirAll(filepath.Dir(library), 0o755), os.WriteFile(library, nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("LOCKSTEP_NCCL", "")
	t.Setenv("VIRTUAL_ENV", environment)
	if paths := ncclPaths(); len(paths) < 2 || paths[1] != library {
		t.Errorf("the candidates are %q", paths)
	}
}
