package agent

// baton lets the trajectories of a rollout act one at a time. Only its holder touches the queue, so the order
// follows from what the trajectories do, and not from how long anything takes.
type baton struct{ queue []ticket }

// A ticket is a trajectory's place in the queue. Receiving from it takes the baton.
type ticket chan struct{}

func newTicket() ticket { return make(ticket, 1) }

func (b *baton) enqueue(t ticket) { b.queue = append(b.queue, t) }

// pass gives the baton to the first in the queue.
func (b *baton) pass() {
	next := b.queue[0]
	b.queue = b.queue[1:]
	next <- struct{}{}
}

// without lets the others act while work runs, and returns with the baton after all who were waiting had it.
func (b *baton) without(t ticket, work func()) {
	b.enqueue(t)
	b.pass()
	work()
	<-t
}
