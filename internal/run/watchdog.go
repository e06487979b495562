package run

import (
	"cmp"
	"time"
)

// lastWordsLimit is how long the watchdog waits for a standard error that nobody reads.
const lastWordsLimit = 2 * time.Second

// watchdog ends the process when nothing finishes for a time. It saves nothing, since whatever hangs may hold
// the device; a checkpoint is whole or absent however the process ends. The zero value does nothing.
type watchdog struct {
	timer   *time.Timer
	timeout time.Duration
}

func (t *training) startWatchdog() watchdog {
	c, exit := t.Config.Watchdog, t.target.Exit
	if c.Timeout <= 0 || exit == nil {
		return watchdog{}
	}
	return watchdog{timeout: c.Timeout, timer: time.AfterFunc(c.Timeout, func() {
		time.AfterFunc(lastWordsLimit, func() { exit(c.ExitCode) })
		cmp.Or(t.target.Alarms, t.console).Printf("lockstep: the watchdog ends the run%s, as no turn, group or micro-batch has finished for %v; raise %s if they need longer\n"+
			"%s goes on from the last checkpoint", t.onRank(), c.Timeout, t.key("watchdog.timeout"), t.resumeCommand())
		exit(c.ExitCode)
	})}
}

// feed starts the wait again. It may be called concurrently.
func (w watchdog) feed() {
	if w.timer != nil {
		w.timer.Reset(w.timeout)
	}
}

func (w watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}
