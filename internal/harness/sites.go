package harness

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"lockstep/internal/project"
	"lockstep/internal/sandbox"
	"lockstep/internal/worker"
)

// A site is what the rows with one image share, or those without any.
type site struct {
	catalog
	image     string
	provider  *sandbox.Provider // nil if no row needs a box, or none can be had
	rehearsed *worker.Pool      // closed; the pools of episodes run the code that it read

	needs      needs        // of all its rows together
	firstInBox *project.Row // the first row with any of them
}

// needs are the reasons for a box.
type needs struct{ tools, rewards, servers bool }

func (o *opening) findSites() {
	o.sites = map[string]*site{}
	for row := range o.kinds {
		if image := o.imageOf(row); o.sites[image] == nil {
			o.sites[image] = &site{image: image, catalog: catalog{complete: true}}
		}
	}
}

// prepareSites fills the catalogs, and makes sure of a sandbox wherever a row needs one.
func (o *opening) prepareSites(ctx context.Context) {
	for _, s := range o.sites {
		o.addPythonTools(&s.catalog)
	}
	o.findNeeds()
	for _, image := range slices.Sorted(maps.Keys(o.sites)) {
		s := o.sites[image]
		r, err := o.rehearsal(ctx, s)
		if err != nil {
			o.problems.Add(s.firstInBox.Position(), fmt.Errorf("%s: %w", o.whyBoxed(s), err))
		}
		o.listSite(ctx, s, r)
		if r != nil {
			r.close()
		}
	}
	o.noteSandboxes()
}

func (o *opening) findNeeds() {
	if !o.project.Config.Samples() {
		return
	}
	for row := range o.kinds {
		s := o.sites[o.imageOf(row)]
		n := needs{
			tools: slices.ContainsFunc(s.tools, func(t tool) bool {
				return t.sandbox && (row.Tools == nil || slices.Contains(row.Tools, t.name))
			}),
			rewards: slices.ContainsFunc(row.Rewards, func(name string) bool { return o.code.rewards.byName[name].Sandbox }),
			servers: len(o.portsInside(s.image)) > 0 && (row.Tools == nil || len(row.Tools) > 0),
		}
		if n != (needs{}) && s.firstInBox == nil {
			s.firstInBox = row
		}
		s.needs = needs{s.needs.tools || n.tools, s.needs.rewards || n.rewards, s.needs.servers || n.servers}
	}
}

func (o *opening) whyBoxed(s *site) string {
	switch {
	case s.needs.servers:
		return fmt.Sprintf("the MCP server at localhost:%d runs in the row's container", o.portsInside(s.image)[0])
	case s.needs.tools:
		return "the row is offered a tool with sandbox=True"
	}
	return "the row has a reward with sandbox=True"
}

func (o *opening) sandboxOptions(s *site) sandbox.Options {
	c := o.project.Config.Sandbox
	return sandbox.Options{
		Backend: c.Backend, Memory: c.Memory, Project: o.project.Dir,
		Python: o.code.python, Ports: o.portsInside(s.image), Output: o.output,
	}
}

// rehearsal opens a room as an episode would, so that an image which lacks Python, a package or its server
// is refused now and does not leave every episode unscored. It returns nil if it only checked.
func (o *opening) rehearsal(ctx context.Context, s *site) (_ *room, err error) {
	if s.firstInBox == nil {
		return nil, nil
	}
	if err := o.checkSandbox(ctx, s); err != nil || !o.live() {
		return nil, err
	}
	if s.image == "" {
		if err := o.preparePython(ctx); err != nil {
			return nil, err
		}
	}
	if s.provider, err = sandbox.Choose(ctx, o.sandboxOptions(s), s.image); err != nil {
		return nil, err
	}
	r := &room{harness: o.Harness, site: s, row: s.firstInBox}
	if err := r.rehearse(ctx); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// checkSandbox asks about the container engine once: that costs processes, and each row may have an image.
func (o *opening) checkSandbox(ctx context.Context, s *site) error {
	if s.image != "" {
		if err := sandbox.CheckImage(o.project.Dir, s.image); err != nil || o.engineAsked {
			return err
		}
		o.engineAsked = true
	}
	_, err := sandbox.Check(ctx, o.sandboxOptions(s), s.image)
	return err
}

// listSite adds the servers' tools. Without a room, those in the container stay unknown.
func (o *opening) listSite(ctx context.Context, s *site, r *room) {
	for _, server := range o.servers {
		switch {
		case !server.inside(s.image):
			o.addServerTools(&s.catalog, server, server.tools)
			s.complete = s.complete && server.listed
		case !s.needs.servers:
		case r == nil:
			s.complete = false
		default:
			ctx, cancel := within(ctx, listTimeout)
			tools, err := r.clients[server].Tools(ctx)
			cancel()
			if err != nil {
				s.complete = false
				o.serverProblem(fmt.Errorf("in the image %s: %w", s.image, err))
			}
			o.addServerTools(&s.catalog, server, tools)
		}
	}
}

func (o *opening) noteSandboxes() {
	backend := o.project.Config.Sandbox.Backend
	if s := o.sites[""]; backend == sandbox.None && s != nil && s.firstInBox != nil {
		o.notice("sandbox.backend is none: functions with sandbox=True run unconfined, with your permissions")
	}
	for row := range o.kinds {
		switch image := o.imageOf(row); {
		case row.Docker == "":
			continue
		case image == "" && o.project.Config.Samples():
			o.notice("%s: the image %.100q is not used, because sandbox.backend is %s; localhost means this machine",
				row.Position(), row.Docker, backend)
		case o.sites[image].firstInBox == nil:
			o.notice("%s: the image %.100q is not used, because nothing that the row calls runs in a sandbox", row.Position(), row.Docker)
		default:
			continue
		}
		return
	}
}
