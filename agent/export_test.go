package agent

// LimitSlots gives an agent without a sandbox the slots of one.
func (a *Agent) LimitSlots(n int) { a.slots = make(chan struct{}, n) }
