package harness

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"lockstep/internal/project"
	"lockstep/internal/sandbox"
	"lockstep/internal/secret"
)

const defaultMaxOpen = 32

// Options configures a Harness.
type Options struct {
	Output io.Writer // receives progress and what the project's code prints; nil discards it
	Static bool      // only check the project: episodes then fail wherever they would need its code
}

// Harness is safe for concurrent use.
type Harness struct {
	project *project.Project
	output  *secret.Writer
	secrets *Secrets
	notices []string

	code    code
	servers []*server
	sites   map[string]*site // by image; "" is for the rows without one
	slots   chan struct{}    // holds a token for each open box

	offerBytes atomic.Int64 // of the offers made so far, at all sites
}

// An opening is the state of Open.
type opening struct {
	*Harness
	static      bool
	problems    project.Problems
	engineAsked bool
}

// Open prepares all that the project's rows need. Its error lists every problem, one a line. The Harness
// comes back beside that error, fit for Tools and Notices, and must be closed either way.
func Open(ctx context.Context, p *project.Project, options Options) (*Harness, error) {
	h := &Harness{
		project: p,
		slots:   make(chan struct{}, cmp.Or(p.Config.Sandbox.MaxOpen, defaultMaxOpen)),
	}
	o := &opening{Harness: h, static: options.Static}
	o.readSecrets()
	h.output = h.secrets.InErrors.Writer(cmp.Or(options.Output, io.Discard))
	o.outlineCode(ctx)
	o.findSites()
	o.listServers(ctx)
	o.importCode(ctx)
	o.prepareSites(ctx)
	o.checkRows()
	for i, notice := range h.notices {
		h.notices[i] = h.secrets.inResults.Blank(notice)
	}
	return h, h.secrets.Redact(cmp.Or(context.Cause(ctx), o.problems.Err()))
}

// live reports whether slow work is wanted: a project that will be refused anyway is only checked.
func (o *opening) live() bool { return !o.static && o.problems.Err() == nil }

func (o *opening) notice(format string, values ...any) {
	o.notices = append(o.notices, fmt.Sprintf(format, values...))
}

// Notices returns what the user should know although the project can run.
func (h *Harness) Notices() []string { return h.notices }

// Exact reports whether Tools is certain to return what a run would offer.
func (h *Harness) Exact() bool {
	for _, s := range h.sites {
		if !s.complete {
			return false
		}
	}
	return h.code.tools.exact()
}

// Close stops the workers and ends the MCP sessions. Episodes are closed by those who started them.
func (h *Harness) Close() error {
	if h.code.pool != nil {
		h.code.pool.Close()
	}
	for _, s := range h.servers {
		if s.client != nil {
			s.client.Close()
		}
	}
	h.output.Flush()
	return nil
}

func (h *Harness) usesRewards() bool { return h.project.Config.DatasetType == project.RL }

func (h *Harness) offersTools() bool {
	c := h.project.Config
	return c.DatasetType == project.RL || c.DatasetType == project.SFT || c.DatasetType == project.Distill && c.Teacher.Agentic
}

// imageOf returns "" for a row that does not get a container.
func (h *Harness) imageOf(row *project.Row) string {
	c := h.project.Config
	if !c.Samples() || c.Sandbox.Backend == sandbox.Bubblewrap || c.Sandbox.Backend == sandbox.None {
		return ""
	}
	return row.Docker
}
