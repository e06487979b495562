package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"lockstep/internal/access"
	"lockstep/internal/console"
	"lockstep/kernels"
)

// Options are the flags of the command.
type Options struct {
	Model    string // a folder or a Hugging Face name, which is also what clients call the base
	Quantize string // "nf4", or else "" or "none"
	Adapters []Adapter
	State    string // "" chooses a folder of the user's for this model
	Sizes    Sizes
	Access   access.Options
	// SessionTimeout is the silence after which a Tinker session is freed; 0 chooses the default.
	SessionTimeout time.Duration

	OpenDevice func() (kernels.Backend, error)
	Out        io.Writer // gets one line with the address, when the server is ready
	Log        *console.Console
}

// Adapter is a PEFT folder that the OpenAI routes offer under a name.
type Adapter struct{ Name, Dir string }

const (
	// grace is how long the requests in progress may take once the server is stopping.
	grace = 5 * time.Second
	// watchInterval is the time between two looks at the device, and at whether the server is idle.
	watchInterval = time.Second
)

// Run serves until ctx ends, which is no error once the server is ready, or until the device fails.
func Run(ctx context.Context, o Options) error {
	o.Access.Public, o.Access.ErrorBody = isPublic, errorBody
	gate, err := access.New(o.Access)
	if err != nil {
		return err
	}
	for _, notice := range gate.Notices() {
		o.Log.Printf("notice: %s", notice)
	}
	// A port that is taken is found now, and not after minutes of loading. Early clients wait in its backlog.
	listener, err := gate.Listen()
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // serving closes it too
	s := &service{options: o, gate: gate, health: &health{log: o.Log}, grace: grace}
	if err = s.open(ctx); err == nil {
		err = s.serve(ctx, listener)
	}
	return errors.Join(err, s.close())
}

func (s *service) serve(ctx context.Context, listener net.Listener) error {
	server := s.gate.Server(newRouter(s.gate, s.health, newMetrics(s.stats), s.tinker, s.openAI))
	server.ErrorLog = log.New(access.QuietHandshakes{Writer: s.options.Log}, "notice: ", 0)
	if err := s.announce(s.gate.URL(listener.Addr())); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error { return s.watchDevice(ctx) })
	group.Go(func() error {
		s.returnMemory(ctx)
		return nil
	})
	<-ctx.Done()
	s.stop(server)
	return group.Wait()
}

func (s *service) stop(server *http.Server) {
	s.health.fail("the server is stopping")
	s.options.Log.Printf("stopping; what clients have saved stays in %s", s.stateDir)
	drain(server, s.grace)
	// These answer the remaining requests and polls with the reason.
	s.openAI.Close()
	s.tinker.Close()
	drain(server, time.Second)
	_ = server.Close() // only the listener can fail to close, and it is closed already
}

// drain stops accepting, and waits at most so long for the requests in progress.
func drain(server *http.Server, limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	_ = server.Shutdown(ctx) // the caller ends what is left
}

// watchDevice returns the device's failure, which may come while no client is there to see it.
func (s *service) watchDevice(ctx context.Context) error {
	for pause(ctx) {
		if err := s.engine.Check(ctx); err != nil && ctx.Err() == nil {
			s.health.fail("the device has failed")
			return fmt.Errorf("the device has failed, so the server stopped; clients can resume from what they saved: %w", err)
		}
	}
	return nil
}

// desertedAfter is how long a server without sessions keeps its workspace, and with it the cached prefixes.
const desertedAfter = 30 * time.Second

// returnMemory gives what a burst of work took back to the system when things have settled, until ctx ends.
// Go would take minutes to do so, since an idle program collects no garbage.
func (s *service) returnMemory(ctx context.Context) {
	var before, returned, trimmed stats
	changed := time.Now()
	for pause(ctx) {
		now := s.stats()
		now.gate.Connections = 0 // those of a health check or a scraper are no work
		if now != before {
			changed = time.Now()
		}
		if now.idle() && now.tinker.Sessions == 0 && now != trimmed && time.Since(changed) > desertedAfter {
			_ = s.engine.Trim(ctx) // watchDevice reports a failure
			trimmed = now
		}
		if now.idle() && now == before && now != returned {
			runtime.GC() // pooled buffers, of which each connection had some, outlive one collection
			debug.FreeOSMemory()
			returned = now
		}
		before = now
	}
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(watchInterval):
		return true
	}
}

func (s *service) announce(url string) error {
	o := s.options
	key, who := "tml-any", "any key is accepted, and only this machine can connect"
	if keys := o.Access.Keys.Len(); keys > 0 {
		key, who = "YOUR_KEY", fmt.Sprintf("keys that are accepted: %d", keys)
	}
	reachable := access.ReachableURL(url)
	o.Log.Printf("serving %s; %s\nstate is kept in %s", o.Model, who, s.stateDir)
	o.Log.Printf("  Tinker:  export TINKER_BASE_URL=%s TINKER_API_KEY=%s", reachable, key)
	o.Log.Printf("  OpenAI:  export OPENAI_BASE_URL=%s/v1 OPENAI_API_KEY=%s", reachable, key)
	_, err := fmt.Fprintln(o.Out, "listening on", url)
	return err
}
