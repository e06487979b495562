package harness

import (
	"context"
	"fmt"
	"sync"
	"time"

	"lockstep/internal/mcp"
)

const (
	listTimeout = 15 * time.Second
	// serverStartTimeout counts from when a container is ready, which may be before its server is.
	serverStartTimeout = 2 * time.Minute
)

// A server is one entry of rollout.mcp_url.
type server struct {
	address mcp.Address
	client  *mcp.Client // shared by all episodes; nil if every row has this server in its container
	tools   []mcp.Tool  // those of client
	listed  bool
}

func (s *server) inside(image string) bool { return image != "" && s.address.LocalPort() != 0 }

// listServers asks the servers that are outside the containers for their tools, all at once.
func (o *opening) listServers(ctx context.Context) {
	o.parseAddresses()
	ctx, cancel := within(ctx, listTimeout)
	defer cancel()
	failures := make([]error, len(o.servers))
	var listing sync.WaitGroup
	for i, s := range o.servers {
		if s.address.LocalPort() != 0 && o.sites[""] == nil {
			continue
		}
		s.client = mcp.New(s.address, nil)
		listing.Go(func() {
			s.tools, failures[i] = s.client.Tools(ctx)
			s.listed = failures[i] == nil
		})
	}
	listing.Wait()
	for _, err := range failures {
		if err != nil {
			o.serverProblem(err)
		}
	}
}

func (o *opening) parseAddresses() {
	if !o.offersTools() || !o.project.Config.Samples() {
		return
	}
	for _, written := range o.project.Config.Rollout.MCP {
		address, err := mcp.ParseAddress(written, o.secrets.lookup)
		if err != nil {
			o.serverProblem(err)
			for _, s := range o.sites {
				s.complete = false
			}
			continue
		}
		o.servers = append(o.servers, &server{address: address})
	}
}

func (o *opening) serverProblem(err error) {
	o.problems.Add(o.project.Position("rollout.mcp_url"), fmt.Errorf("rollout.mcp_url: %w", err))
}

// portsInside returns the ports of the servers that run in an image's containers.
func (h *Harness) portsInside(image string) []int {
	var ports []int
	for _, s := range h.servers {
		if s.inside(image) {
			ports = append(ports, s.address.LocalPort())
		}
	}
	return ports
}

func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %v", limit))
}
