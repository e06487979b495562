package host

import "sync"

// audience is the owners who have sampled from one set of weights.
type audience struct {
	mutex         sync.Mutex
	first         string
	used, several bool
}

func (a *audience) join(owner string) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if !a.used {
		a.first, a.used = owner, true
	}
	a.several = a.several || owner != a.first
}

func (a *audience) shared() bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.several
}
