package engine

// Load says how busy an engine is.
type Load struct {
	Running, Waiting int // completions
	// PagesUsed is held by completions and by the prefixes that are kept for later ones.
	PagesUsed, Pages int
	AdapterBytes     int // on the device, of MemoryPlan.Adapters
}

// Load returns the load after the engine's latest step or call. It never waits.
func (e *Engine) Load() Load {
	e.loadMutex.Lock()
	defer e.loadMutex.Unlock()
	return e.latestLoad
}

func (e *Engine) publishLoad() {
	s := e.sampler
	load := Load{
		Running:      countSamples(s.running),
		Waiting:      countSamples(s.waiting),
		PagesUsed:    e.memory.Pages - len(s.pool.free),
		Pages:        e.memory.Pages,
		AdapterBytes: e.adapters.Used(),
	}
	e.loadMutex.Lock()
	defer e.loadMutex.Unlock()
	e.latestLoad = load
}

func countSamples(branches []*branch) (count int) {
	for _, b := range branches {
		count += len(b.samples)
	}
	return count
}
