package agent

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// history is what the events so far say of one trajectory. Only record.apply changes it.
type history struct {
	id     string
	parent *history
	task   Task
	steps  []step
	used   int // steps, with those of all descendants
	standing
}

// rewards adds up each reward over the steps.
func (h *history) rewards() map[string]float64 {
	sums := map[string]float64{}
	for _, s := range h.steps {
		for name, reward := range s.Misc.Rewards {
			sums[strings.TrimPrefix(name, rewardPrefix)] += reward
		}
	}
	return sums
}

// lastWords returns what a trajectory finished with, or else why it ended.
func (h *history) lastWords() string {
	if message := deref(h.Message); message != "" {
		return message
	}
	return deref(h.Error)
}

func (h *history) ancestors() []Task {
	var tasks []Task
	for p := h.parent; p != nil; p = p.parent {
		tasks = append(tasks, Task{ID: p.task.ID, Goal: p.task.Goal, MaxSteps: p.task.MaxSteps})
	}
	slices.Reverse(tasks)
	return tasks
}

// record is the events of one rollout. Only the holder of the baton uses it.
type record struct {
	id        string
	path      string // "" for no file
	fail      func(error)
	histories map[string]*history
}

// startFile begins the event file, in place of one from an earlier play of the same rollout.
func (r *record) startFile(folder, taskID string) error {
	r.path = filepath.Join(folder, "events_"+fileNamePart(taskID)+"_"+r.id+".jsonl")
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	return os.WriteFile(r.path, nil, 0o666)
}

// fileNamePart makes any id harmless in a file's name. The collection's id keeps names apart.
func fileNamePart(id string) string {
	safe := strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '.' || c == '-' {
			return c
		}
		return '_'
	}, id)
	return safe[:min(len(safe), 100)]
}

// newID returns a UUID that depends only on its parts.
func newID(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	sum[6], sum[8] = sum[6]&0x0f|0x80, sum[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

// create begins a trajectory. A task without an id takes the trajectory's.
func (r *record) create(parent *history, task Task) *history {
	created := &emptyTrajectory{ID: newID(r.id, len(r.histories))}
	if parent != nil {
		created.Parent = &parentInfo{parent.id, len(parent.steps)}
	}
	r.add(event{Type: eventCreated, Trajectory: created})
	h := r.histories[created.ID]
	if task.ID == "" {
		task.ID = h.id
	}
	if !json.Valid(task.Misc) || !bytes.HasPrefix(bytes.TrimSpace(task.Misc), []byte("{")) {
		task.Misc = json.RawMessage("{}") // the viewer takes nothing else
	}
	r.add(event{Type: eventTaskSet, TrajectoryID: h.id, Task: &taskRecord{task, "subtask", h.ancestors()}})
	return h
}

// addStep records a step with its rewards. message is nil unless the step finished the task.
func (r *record) addStep(h *history, s step, rewards map[string]float64, message *string) {
	s.Reward, s.Misc.Rewards = total(rewards), map[string]float64{}
	for name, reward := range rewards {
		s.Misc.Rewards[rewardPrefix+name] = reward
	}
	r.add(event{Type: eventStep, TrajectoryID: h.id, StepIndex: new(len(h.steps)), Step: &s,
		standing: &standing{Reward: h.Reward + s.Reward, Message: message}})
}

func (r *record) finish(h *history, why error) {
	end := h.standing
	if why != nil {
		end.Error = new(why.Error())
	}
	r.add(event{Type: eventFinished, TrajectoryID: h.id, standing: &end})
}

func (r *record) add(e event) {
	r.apply(e)
	if r.path == "" {
		return
	}
	e.CollectionID, e.ProcessID, e.Time = r.id, os.Getpid(), float64(time.Now().UnixMicro())/1e6
	if err := appendLine(r.path, e); err != nil {
		r.fail(fmt.Errorf("writing an event: %w", err))
	}
}

func (r *record) apply(e event) {
	h := r.histories[e.TrajectoryID]
	switch e.Type {
	case eventCreated:
		h = &history{id: e.Trajectory.ID}
		if parent := e.Trajectory.Parent; parent != nil {
			h.parent = r.histories[parent.ID]
		}
		r.histories[h.id] = h
	case eventTaskSet:
		h.task = e.Task.Task
	case eventStep:
		h.steps, h.standing = append(h.steps, *e.Step), *e.standing
		for ; h != nil; h = h.parent {
			h.used++
		}
	case eventFinished:
		h.standing = *e.standing
	}
}

// appendLine opens the file for each line, so that thousands of open rollouts hold no descriptors.
func appendLine(path string, e event) error {
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(append(bytes.ToValidUTF8(line, []byte("\uFFFD")), '\n')); err != nil {
		return err
	}
	return file.Close()
}

// total adds in the order of the names, so that its rounding repeats.
func total(rewards map[string]float64) float64 {
	var sum float64
	for _, name := range slices.Sorted(maps.Keys(rewards)) {
		sum += rewards[name]
	}
	return sum
}

func deref(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func seedOf(id string) uint64 {
	sum := sha256.Sum256([]byte(id))
	return binary.LittleEndian.Uint64(sum[:])
}
