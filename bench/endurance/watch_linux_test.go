package endurance

import (
	"encoding/binary"
	"os"
	"strings"
	"syscall"
	"time"
)

// A phase is a part of a run that a kill is aimed at, or lands in.
type phase string

const (
	startingUp phase = "start-up"
	stepping   phase = "step"
	saving     phase = "save"
	pruning    phase = "pruning"
	finishing  phase = "final write"
)

// An event says that the run has entered a phase.
type event struct {
	phase phase
	at    time.Time
}

// watcher follows a run through the changes in its folder. Polling would miss most saves, which take
// a few milliseconds.
type watcher struct {
	project *project
	fd      int
	folders map[uint32]string // by watch descriptor
	events  chan event
}

// watch reports events until stop is called. It may miss those that closely follow the making of a folder.
func (p *project) watch() (events <-chan event, stop func()) {
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	check(p.t, err)
	file := os.NewFile(uintptr(fd), "inotify")
	w := &watcher{project: p, fd: fd, folders: map[uint32]string{}, events: make(chan event, 1024)}
	w.addFolders()
	go w.read(file)
	return w.events, func() {
		check(p.t, file.SetReadDeadline(time.Now()))
		for open := true; open; { // until read has ended
			_, open = <-w.events
		}
		check(p.t, file.Close())
	}
}

// addFolders watches those that exist by now.
func (w *watcher) addFolders() {
	const changes = syscall.IN_CREATE | syscall.IN_MOVED_FROM | syscall.IN_MOVED_TO | syscall.IN_DELETE
	for folder, mask := range map[string]uint32{".": changes, output: changes | syscall.IN_MODIFY, output + "/" + checkpointsDir: changes} {
		if descriptor, err := syscall.InotifyAddWatch(w.fd, w.project.path(folder), mask); err == nil {
			w.folders[uint32(descriptor)] = folder
		}
	}
}

func (w *watcher) read(file *os.File) {
	defer close(w.events)
	buffer := make([]byte, 1<<16)
	for {
		n, err := file.Read(buffer)
		if err != nil {
			return
		}
		// A record is a descriptor, a mask, a cookie, the name's length and the name.
		for records := buffer[:n]; len(records) > 0; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(records[4*i:]) }
			end := syscall.SizeofInotifyEvent + field(3)
			w.notice(w.folders[field(0)], strings.TrimRight(string(records[syscall.SizeofInotifyEvent:end]), "\x00"), field(1))
			records = records[end:]
		}
	}
}

func (w *watcher) notice(folder, name string, mask uint32) {
	if name == output || name == checkpointsDir {
		w.addFolders()
	} else if entered := w.phaseAfter(folder, name, mask); entered != "" {
		w.events <- event{entered, time.Now()}
	}
}

// phaseAfter returns the phase that a change begins, or "". Whatever is half written or half removed has a hidden name.
func (w *watcher) phaseAfter(folder, name string, mask uint32) phase {
	is := func(change uint32) bool { return mask&change != 0 }
	hidden := strings.HasPrefix(name, ".")
	switch folder {
	case output:
		if name == metricsFile && is(syscall.IN_MODIFY) {
			return stepping
		}
		if hidden && is(syscall.IN_CREATE) && w.project.hasCheckpoint(w.project.steps) {
			return finishing
		}
	case output + "/" + checkpointsDir:
		switch {
		case hidden && is(syscall.IN_CREATE):
			return saving
		case !hidden && is(syscall.IN_MOVED_FROM):
			return pruning
		case !hidden && is(syscall.IN_MOVED_TO), hidden && is(syscall.IN_DELETE):
			return stepping
		}
	}
	return ""
}
