package trace

import (
	"bytes"
	"context"
	"io"
	"iter"
	"math"
	"os"
	"time"
)

const (
	pollInterval = 250 * time.Millisecond
	// watchedSteps is how many of a run's newest steps are watched. With overlap, several are written at once.
	watchedSteps = 16
)

// Follow streams what has been written, and then what is added, until ctx ends.
func (s Source) Follow(ctx context.Context) iter.Seq[Event] {
	return eventsOf(func(yield func(record) bool) {
		var watches []*watch
		for _, path := range s.Paths {
			watches = append(watches, &watch{Source: s, path: path})
		}
		for {
			for _, w := range watches {
				for r := range w.poll {
					if !yield(r) {
						return
					}
				}
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(pollInterval):
			}
		}
	})
}

// A watch follows one of a source's paths.
type watch struct {
	Source
	path     string
	files    map[string]*watchedFile
	log      *cursor
	started  bool
	from, to int // the steps that are still watched
	newest   int
}

type watchedFile struct {
	cursor
	seen os.FileInfo
}

// poll streams what is new since the last poll, and forgets the files that it no longer looks at.
func (w *watch) poll(yield func(record) bool) {
	known := w.files
	w.files = map[string]*watchedFile{}
	if !isRun(w.path) {
		w.pollFolder(stepFolder{path: w.path}, known, w.files, yield)
		return
	}
	folders := w.stepFolders(w.path)
	if len(folders) == 0 && !w.started {
		w.pollLog(yield)
		return
	}
	w.pollSteps(folders, known, yield)
}

func (w *watch) pollSteps(folders []stepFolder, known map[string]*watchedFile, yield func(record) bool) {
	newest := 0
	if len(folders) > 0 {
		newest = folders[len(folders)-1].step
	}
	if !w.started {
		w.started = true
		w.from, w.to = w.Steps.bounds(newest)
	} else if chosen, _ := w.Steps.bounds(0); newest < w.newest { // the run has resumed from an earlier step
		w.from = max(chosen, min(w.from, newest))
	}
	w.newest = newest
	for _, f := range folders {
		if f.step < w.from || f.step > w.to {
			continue
		}
		keep := w.files
		if f.step <= newest-watchedSteps {
			keep, w.from = map[string]*watchedFile{}, f.step+1
		}
		if !w.pollFolder(f, known, keep, yield) {
			return
		}
	}
}

func (w *watch) pollFolder(folder stepFolder, known, keep map[string]*watchedFile, yield func(record) bool) bool {
	for _, path := range w.filesOf(folder.path) {
		f := known[path]
		if f == nil {
			f = &watchedFile{cursor: cursor{at: Origin{Path: path, Place: folder.place}, lastStep: math.MaxInt, warn: w.Warn}}
		}
		keep[path] = f
		for r := range w.news(f) {
			if !yield(r) {
				return false
			}
		}
	}
	return true
}

func (w *watch) news(f *watchedFile) iter.Seq[record] {
	info, err := os.Stat(f.at.Path)
	if err != nil || f.seen != nil && info.Size() == f.seen.Size() && info.ModTime().Equal(f.seen.ModTime()) {
		return func(func(record) bool) {}
	}
	f.seen = info
	if f.rewritten() {
		f.offset, f.lines = 0, 0
	}
	if f.offset == 0 && (isDocument(f.at.Path) || savedByEditor(f.at.Path)) {
		return w.records(f.at.Path, f.at.Place)
	}
	return f.readOn
}

// savedByEditor reports an encoding or a line ending that no program appends, so the file can be read whole.
func savedByEditor(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	opening, _ := io.ReadAll(io.LimitReader(file, 64<<10))
	return bytes.IndexByte(opening[:min(len(opening), 4)], 0) >= 0 || bytes.Contains(opening, []byte("}\r{"))
}

func (w *watch) pollLog(yield func(record) bool) {
	if w.log != nil && w.log.rewritten() {
		w.log = nil
		if from, _ := w.Steps.bounds(0); from == 0 { // what came before has been shown
			w.Steps = LastStep
		}
	}
	if w.log == nil {
		w.log = w.openLog(w.path)
	}
	if w.log != nil {
		w.log.warn = w.warnUnlessMissing
		w.log.readOn(yield)
	}
}
