package harness

import (
	"context"
	"fmt"
	"maps"
	"net"

	"lockstep/internal/mcp"
	"lockstep/internal/project"
	"lockstep/internal/sandbox"
	"lockstep/internal/worker"
)

// A room is one episode's box and what runs in it, each started at its first use.
type room struct {
	harness *Harness
	site    *site
	row     *project.Row

	box     *sandbox.Box
	pool    *worker.Pool
	clients map[*server]*mcp.Client
}

// open waits for a slot first. Neither that nor the start of the box counts against a function's timeout.
func (r *room) open(ctx context.Context) (err error) {
	if r.box != nil {
		return nil
	}
	if r.site == nil || r.site.provider == nil {
		return errNotRunning
	}
	select {
	case r.harness.slots <- struct{}{}:
	case <-ctx.Done():
		return fmt.Errorf("waiting for one of the %d sandboxes of sandbox.max_open: %w", cap(r.harness.slots), context.Cause(ctx))
	}
	env := r.secrets()
	maps.Copy(env, r.row.DockerEnv)
	if r.box, err = r.site.provider.Open(ctx, env); err != nil {
		<-r.harness.slots
		return err
	}
	r.clients = map[*server]*mcp.Client{}
	return nil
}

// secrets returns those that the box gets. The model's code can read them, so bubblewrap, which has no
// network to use them on, gets none.
func (r *room) secrets() map[string]string {
	wanted := r.site.provider.Backend() != sandbox.Bubblewrap
	chosen := map[string]string{}
	for name, value := range r.harness.secrets.Values {
		if wanted && sandbox.CheckEnv(map[string]string{name: value}) == nil {
			chosen[name] = value
		}
	}
	return chosen
}

func (r *room) workers(ctx context.Context) (*worker.Pool, error) {
	if err := r.open(ctx); err != nil {
		return nil, err
	}
	if r.pool == nil {
		r.pool = r.site.rehearsed.Sandboxed(r.box.Command, r.box.Python())
	}
	return r.pool, nil
}

func (r *room) client(ctx context.Context, s *server) (*mcp.Client, error) {
	if err := r.open(ctx); err != nil {
		return nil, err
	}
	if r.clients[s] != nil {
		return r.clients[s], nil
	}
	box := r.box
	r.clients[s] = mcp.New(s.address, func(ctx context.Context) (net.Conn, error) {
		return box.DialContext(ctx, s.address.LocalPort())
	})
	ctx, cancel := within(ctx, serverStartTimeout)
	defer cancel()
	if err := r.clients[s].Await(ctx); err != nil {
		return nil, fmt.Errorf("/start.sh of the image %s must start a server that listens on 0.0.0.0: %w", r.site.image, err)
	}
	return r.clients[s], nil
}

// rehearse starts all that any row of the site needs.
func (r *room) rehearse(ctx context.Context) (err error) {
	if err := r.open(ctx); err != nil {
		return err
	}
	if n := r.site.needs; n.tools || n.rewards {
		o := r.harness.workerOptions(n.tools, n.rewards)
		o.Launch, o.Python, o.Secrets = r.box.Command, r.box.Python(), r.secrets()
		if r.pool, err = worker.Start(ctx, o); err != nil {
			return fmt.Errorf("in the sandbox: %w", err)
		}
		r.site.rehearsed = r.pool
	}
	for _, s := range r.harness.servers {
		if !r.site.needs.servers || !s.inside(r.site.image) {
			continue
		}
		if _, err := r.client(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (r *room) close() {
	if r.box == nil {
		return
	}
	for _, client := range r.clients {
		client.Close()
	}
	if r.pool != nil {
		r.pool.Close()
	}
	if err := r.box.Close(); err != nil {
		fmt.Fprintf(r.harness.output, "warning: %s: %v\n", r.row.Position(), r.harness.secrets.Redact(err))
	}
	r.box, r.pool = nil, nil
	<-r.harness.slots
}
