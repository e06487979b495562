package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"lockstep/internal/metrics"
	"lockstep/internal/runlog"
)

// Source names what to read.
type Source struct {
	Paths []string // files, folders of files, and run folders
	Steps Steps    // of each run
	Eval  bool     // a run's evaluations, in place of its training
	Warn  func(error)
}

// A part is files that belong together in time, or else a stretch of a run's rollouts.jsonl.
type part struct {
	files []string
	place string
	log   *cursor
}

// parts lists a run's steps only as they are reached, so that a long run starts at once.
func (s Source) parts(yield func(part) bool) {
	var loose []string
	for _, path := range s.Paths {
		switch {
		case !isRun(path):
			loose = append(loose, s.filesOf(path)...)
		case !s.runParts(path, yield):
			return
		}
	}
	yield(part{files: loose})
}

func (s Source) runParts(run string, yield func(part) bool) bool {
	folders := s.stepFolders(run)
	if len(folders) == 0 {
		log := s.openLog(run)
		return log == nil || yield(part{log: log})
	}
	from, to := s.Steps.bounds(folders[len(folders)-1].step)
	for _, f := range folders {
		if from <= f.step && f.step <= to && !yield(part{files: s.filesOf(f.path), place: f.place}) {
			return false
		}
	}
	return true
}

// openLog returns a cursor at the first chosen step of a run's rollouts.jsonl, or nil if there is none.
func (s Source) openLog(run string) *cursor {
	c := &cursor{at: Origin{Path: filepath.Join(run, metrics.EpisodesFile), InLog: true}, warn: s.Warn}
	if _, err := os.Stat(c.at.Path); err != nil || s.Eval {
		s.warnUnlessMissing(err)
		return nil
	}
	newest, err := runlog.LastStep(run)
	if c.firstStep, c.lastStep = s.Steps.bounds(newest); err == nil && c.firstStep > 1 {
		c.offset, err = runlog.StepOffset(run, c.firstStep)
	}
	s.warnUnlessMissing(err) // and without the shortcut, the cursor reads from the start
	return c
}

// isRun knows our runs, and Platoon's by their folders of events.
func isRun(dir string) bool {
	return slices.ContainsFunc([]string{"run.json", metrics.EpisodesFile, "rollouts/train", "rollouts/eval"}, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}

// filesOf returns a folder's JSON files, without looking further down, or else the path itself.
func (s Source) filesOf(path string) []string {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return []string{path}
	}
	entries, err := os.ReadDir(path)
	s.warnUnlessMissing(err)
	var files []string
	for _, entry := range entries {
		if kind := strings.ToLower(filepath.Ext(entry.Name())); !entry.IsDir() && (kind == ".json" || kind == ".jsonl") {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files
}

// warnUnlessMissing is for what a live run has yet to write, or removes when it resumes.
func (s Source) warnUnlessMissing(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.Warn(err)
	}
}

// A stepFolder holds the event files of one step or evaluation.
type stepFolder struct {
	step        int
	path, place string
}

// stepFolders returns them in order. A folder is named for the steps that came before it.
func (s Source) stepFolders(run string) []stepFolder {
	kind, place, shift := "train", "step %d", 1
	if s.Eval {
		kind, place, shift = "eval", "evaluation after step %d", 0
	}
	parent := filepath.Join(run, "rollouts", kind)
	entries, err := os.ReadDir(parent)
	s.warnUnlessMissing(err)
	var folders []stepFolder
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			folders = append(folders, stepFolder{n + shift, filepath.Join(parent, entry.Name(), "events"), fmt.Sprintf(place, n+shift)})
		}
	}
	slices.SortFunc(folders, func(a, b stepFolder) int { return cmp.Compare(a.step, b.step) })
	return folders
}

// ErrEmpty explains a source that turned out to hold nothing.
func (s Source) ErrEmpty() error {
	names := strings.Join(s.Paths, ", ")
	switch {
	case !slices.ContainsFunc(s.Paths, isRun):
		return fmt.Errorf("no rollouts in %s: give a run, or event files or dumps, or the folder that holds them directly", names)
	case s.Eval:
		return fmt.Errorf("no evaluation's events in %s for --steps %s: only a run with an environment has them, after the steps that trainer.eval_step or evals chooses", names, &s.Steps)
	}
	return fmt.Errorf("no rollouts in %s for --steps %s: only rl and distill runs have them, for the steps that they have taken", names, &s.Steps)
}
