package runs

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"lockstep/internal/console"
	"lockstep/internal/statedir"
)

// The kinds of work in the list.
const (
	Training   = "run"
	Evaluation = "eval"
)

// pollInterval is how often a run looks for a request to stop, and how often Stop looks at the run.
const pollInterval = 100 * time.Millisecond

// Options describes work that is about to start.
type Options struct {
	Kind    string // Training, or Evaluation, which has no folder
	Name    string // safe as one path element
	Folder  string
	Resume  bool // the run in Folder, if there is one
	Console *console.Console
}

// Run is work that this process is doing.
type Run struct {
	ID     string
	Name   string
	Folder string
	// Earlier is the manifest that a resumed run found, or nil.
	Earlier *Manifest

	writer *os.File // the folder's lock
	made   []string // folders to remove, in order, if they stay empty
	cancel context.CancelFunc
	list   List
	lock   *os.File // nil if the run is not in the list
}

// Begin gives work an id and its folder, and enters it in the user's list. The context that it
// returns is cancelled when [List.Stop] asks for that.
func Begin(ctx context.Context, o Options) (context.Context, *Run, error) {
	r := &Run{ID: newID(), Name: o.Name, Folder: o.Folder}
	if o.Kind == Training {
		if err := r.takeFolder(ctx, o.Resume); err != nil {
			r.releaseFolder()
			return nil, nil, err
		}
	}
	ctx, r.cancel = context.WithCancel(ctx)
	if err := r.enter(o.Kind); err != nil {
		o.Console.Printf("notice: `lockstep status` and `lockstep stop` will not see this %s: %v; set %s to a folder that you can write to",
			o.Kind, err, statedir.Variable)
	} else {
		go r.watch(ctx)
	}
	return ctx, r, nil
}

// newID returns a random UUID, which is what rnow's ids look like.
func newID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (r *Run) enter(kind string) (err error) {
	e := entry{ID: r.ID, Name: r.Name, Kind: kind, Started: time.Now()}
	if r.Folder != "" {
		if e.Folder, err = filepath.Abs(r.Folder); err != nil {
			return err
		}
	}
	if r.list, err = UserList(); err != nil {
		return err
	}
	_ = os.Remove(r.list.stopPath(r.ID)) // a request to a run that was killed before it could stop
	r.lock, err = r.list.add(e)
	return err
}

func (r *Run) watch(ctx context.Context) {
	if poll(ctx, func() bool { return r.list.stopRequested(r.ID) }) == nil {
		r.cancel()
	}
}

// poll waits until done returns true or ctx ends.
func poll(ctx context.Context, done func() bool) error {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for !done() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
	return nil
}

// Close marks the work as over. Work that wrote nothing leaves no trace. What cannot be tidied is left,
// because it does no harm.
func (r *Run) Close() {
	r.cancel()
	r.releaseFolder()
	if r.lock == nil {
		return
	}
	if r.Folder == "" || !isRunFolder(r.Folder) {
		_ = os.Remove(r.list.entryPath(r.ID))
	}
	_ = os.Remove(r.list.stopPath(r.ID))
	_ = r.lock.Close()
}
