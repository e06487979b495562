package emulator

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

// Each call opens the lock file for itself, so goroutines contend just as processes do.
func TestAnEntryIsFilledOnceAndAppearsWhole(t *testing.T) {
	c := cache(t.TempDir())
	var fills atomic.Int32
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			folder, err := c.entry("key", func(folder string) error {
				fills.Add(1)
				return os.WriteFile(filepath.Join(folder, "result"), nil, 0o644)
			})
			if err != nil || !exists(filepath.Join(folder, "result")) {
				t.Errorf("got %s, %v", folder, err)
			}
		})
	}
	group.Wait()
	if fills.Load() != 1 {
		t.Errorf("filled %d times", fills.Load())
	}
}

func TestAFailedEntryIsNotKept(t *testing.T) {
	c := cache(t.TempDir())
	for range 2 {
		_, err := c.entry("key", func(string) error { return errors.New("no luck") })
		wantError(t, err, "no luck")
	}
}

func TestBuildErrorsSayWhatToDo(t *testing.T) {
	_, err := build([]image{textImage("odd", ".entry k() {\nwgmma.fence.sync.aligned;\n}")}, nil)
	wantError(t, err, "image odd", "line 2", "wgmma.fence.sync.aligned")
	t.Setenv("CXX", filepath.Join(t.TempDir(), "absent"))
	_, err = build(nil, nil)
	wantError(t, err, "install g++")
}
