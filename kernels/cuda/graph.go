package cuda

import (
	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

type graph struct {
	backend *backend
	handle  driver.Graph
}

func (b *backend) Capture(step func()) (kernels.Graph, error) {
	b.requireNoCapture("Capture")
	if b.err == nil {
		b.record(b.device.BeginCapture())
	}
	if b.err != nil {
		return nil, b.err
	}
	g := &graph{backend: b}
	g.capture(step)
	if b.err != nil {
		return nil, b.err
	}
	return g, nil
}

// capture ends the capture even if step panics, so that the stream can still be used.
func (g *graph) capture(step func()) {
	b := g.backend
	b.capturing = true
	defer func() {
		b.capturing = false
		handle, err := b.device.EndCapture()
		b.record(err)
		if err == nil {
			g.handle = handle
			b.graphs[g] = struct{}{}
		}
	}()
	step()
}

func (b *backend) requireNoCapture(call string) {
	require(!b.capturing, "%s during Capture, which takes ops only", call)
}

func (g *graph) Launch() {
	b := g.backend
	b.requireNoCapture("Launch")
	if b.err != nil {
		return
	}
	_, live := b.graphs[g]
	require(live, "Launch of a freed graph")
	b.record(b.device.LaunchGraph(g.handle))
}

func (g *graph) Free() {
	b := g.backend
	if _, live := b.graphs[g]; live && b.err == nil {
		delete(b.graphs, g)
		b.record(b.device.FreeGraph(g.handle))
	}
}
