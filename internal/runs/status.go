package runs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"lockstep/internal/console"
	"lockstep/internal/metrics"
)

// Status is where a run stands.
type Status struct {
	entry
	State     string          `json:"state"`
	Step      int             `json:"step"`
	Steps     int             `json:"steps"`
	Reward    *metrics.Number `json:"reward_mean,omitempty"` // of the last step, like the next two
	Loss      *metrics.Number `json:"loss,omitempty"`
	TeacherKL *metrics.Number `json:"teacher_kl,omitempty"`
}

// alive reports whether the run's process is still at it.
func (s Status) alive() bool { return s.State == Starting || s.State == Running || s.State == Stopping }

// Statuses returns the runs that are alive or still have their folder, the oldest first.
func (l List) Statuses() (Statuses, error) {
	entries, err := l.entries()
	statuses := Statuses{}
	for _, e := range entries {
		if s, exists := l.status(e); exists {
			statuses = append(statuses, s)
		}
	}
	return statuses, err
}

func (l List) status(e entry) (s Status, exists bool) {
	// The lock is read first: a run writes its last manifest before it lets go.
	alive := l.alive(e.ID)
	s = Status{entry: e, State: Starting}
	claimed := s.readFolder()
	switch {
	case alive && l.stopRequested(e.ID):
		s.State = Stopping
	case alive && (claimed || e.Kind == Evaluation):
		s.State = Running
	case !alive && s.State == Running:
		s.State = Killed
	}
	return s, alive || claimed
}

// readFolder fills in what the run's folder says, and reports whether that folder is this run's.
func (s *Status) readFolder() bool {
	if s.Folder == "" {
		return false
	}
	m, err := readManifest(s.Folder)
	if err != nil || m.ID != s.ID {
		return false
	}
	s.State, s.Steps = m.Status, m.Steps
	var last struct {
		Step      int             `json:"step"`
		Reward    *metrics.Number `json:"reward_mean"`
		Loss      *metrics.Number `json:"loss"`
		TeacherKL *metrics.Number `json:"teacher_kl"`
	}
	if json.Unmarshal(lastLine(filepath.Join(s.Folder, metrics.StepsFile)), &last) == nil {
		s.Step, s.Reward, s.Loss, s.TeacherKL = last.Step, last.Reward, last.Loss, last.TeacherKL
	}
	return true
}

// lastLine returns the last whole line of a log that may be growing, or nil.
func lastLine(path string) []byte {
	const tailBytes = 64 << 10
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	_, _ = file.Seek(-tailBytes, io.SeekEnd) // a shorter file is read from its start
	tail, _ := io.ReadAll(file)
	tail = tail[:max(bytes.LastIndexByte(tail, '\n'), 0)]
	return tail[bytes.LastIndexByte(tail, '\n')+1:]
}

// Statuses is a list of runs.
type Statuses []Status

// Recent returns the live runs and the last so many of the others.
func (all Statuses) Recent(count int) Statuses {
	recent := Statuses{}
	for _, s := range slices.Backward(all) {
		if !s.alive() {
			count--
		}
		if s.alive() || count >= 0 {
			recent = append(recent, s)
		}
	}
	slices.Reverse(recent)
	return recent
}

// String returns a table with a line for each run.
func (all Statuses) String() string {
	const nameWidth, folderWidth = 40, 4096
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "ID\tNAME\tSTATE\tSTEP\tLATEST\tSTARTED\tFOLDER")
	for _, s := range all {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", shortID(s.ID), console.Line(s.Name, nameWidth),
			console.Line(s.State, nameWidth), s.progress(), s.latest(), s.Started.Local().Format("2006-01-02 15:04"),
			console.Line(s.Folder, folderWidth))
	}
	_ = table.Flush()
	return text.String()
}

// shortID returns as much of an id as a person needs.
func shortID(id string) string { return id[:min(len(id), 8)] }

func (s Status) progress() string {
	switch {
	case s.Kind == Evaluation:
		return "eval"
	case s.Steps == 0:
		return "-"
	}
	return fmt.Sprintf("%d/%d", s.Step, s.Steps)
}

func (s Status) latest() string {
	switch {
	case s.TeacherKL != nil:
		return fmt.Sprintf("teacher_kl %.4f", *s.TeacherKL)
	case s.Reward != nil:
		return fmt.Sprintf("reward %.3f", *s.Reward)
	case s.Loss != nil:
		return fmt.Sprintf("loss %.4f", *s.Loss)
	}
	return "-"
}
