package endurance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A timeline holds how long an uninterrupted run stayed in each phase, each time that it entered it.
type timeline map[phase][]time.Duration

// runUninterrupted runs the project to its end, without --resume.
func (p *project) runUninterrupted() timeline {
	events, stop := p.watch()
	defer stop()
	spans, last := timeline{}, event{startingUp, time.Now()}
	p.succeed(p.training())
	ended := time.Now()
	for len(events) > 0 {
		next := <-events
		spans[last.phase] = append(spans[last.phase], next.at.Sub(last.at))
		last = next
	}
	spans[last.phase] = append(spans[last.phase], ended.Sub(last.at))
	return spans
}

// An aim is a moment: so long after a process has entered a phase so many times.
type aim struct {
	phase   phase
	entries int
	delay   time.Duration
}

// draw favours the phases that write, which by their length alone would hardly ever be hit.
func (spans timeline) draw(random *rand.Rand) aim {
	phases := []phase{startingUp, stepping, stepping, saving, saving, saving, saving, pruning, finishing}
	a := aim{phase: phases[random.IntN(len(phases))], entries: 1 + random.IntN(3)}
	which, share := random.Float64(), random.Float64()
	if len(spans[a.phase]) == 0 {
		a.phase = startingUp
	}
	switch a.phase {
	case startingUp:
		a.entries = 0
	case stepping:
	default:
		share *= share // the signal takes time to arrive, and these phases are short
	}
	lengths := spans[a.phase]
	a.delay = time.Duration(share * float64(lengths[int(which*float64(len(lengths)))]))
	return a
}

// resumeAndSignal starts `run --resume` and signals it at a moment, unless it ends before that.
func (p *project) resumeAndSignal(a aim, signal syscall.Signal) syscall.WaitStatus {
	events, stop := p.watch()
	defer stop()
	running := p.start(p.training("--resume"))
	for a.entries > 0 {
		select {
		case e := <-events:
			if e.phase == a.phase {
				a.entries--
			}
		case <-running.ended:
			return p.wait(running)
		case <-time.After(patience):
			p.fail("the run hangs")
		}
	}
	select {
	case <-time.After(a.delay):
		p.signal(running, signal)
	case <-running.ended:
	}
	return p.wait(running)
}

// remains is what a killed process left.
type remains struct {
	metrics string
	entries []string // of the checkpoints' folder
}

func (p *project) remains() remains {
	return remains{p.read(output, metricsFile), p.entries(output + "/" + checkpointsDir)}
}

// landing tells from the folder where a kill landed, given what the process found there.
// A kill counts for a save or for pruning only if it left half a checkpoint.
func (p *project) landing(found remains) phase {
	left := p.remains()
	torn := slices.ContainsFunc(left.entries, func(name string) bool {
		return strings.HasPrefix(name, ".") && !slices.Contains(found.entries, name)
	})
	switch {
	case torn && p.hasCheckpoint(p.stepsLogged()):
		return pruning
	case torn:
		return saving
	case strings.HasPrefix(found.metrics, left.metrics):
		return startingUp
	case p.hasCheckpoint(p.steps):
		return finishing
	}
	return stepping
}

// tally counts kills by where they landed.
type tally map[phase]int

func (t tally) total() (sum int) {
	for _, count := range t {
		sum += count
	}
	return sum
}

func (t tally) String() string {
	var parts []string
	for _, where := range []phase{startingUp, stepping, saving, pruning, finishing} {
		parts = append(parts, fmt.Sprint(where, " ", t[where]))
	}
	return strings.Join(parts, ", ")
}
