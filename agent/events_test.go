package agent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

// readEvents reads the one file in a folder.
func readEvents(t *testing.T, folder string) (events []map[string]any) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(folder, "events_*.jsonl"))
	if err != nil || len(files) != 1 {
		t.Fatalf("event files: %v, %v", files, err)
	}
	data, err := os.ReadFile(files[0])
	check(t, err)
	for line := range strings.Lines(string(data)) {
		var event map[string]any
		check(t, json.Unmarshal([]byte(line), &event))
		events = append(events, event)
	}
	return events
}

func keys(object any) string {
	return strings.Join(slices.Sorted(maps.Keys(object.(map[string]any))), " ")
}

// The keys are those of Platoon 0.1.0's JsonlFileSink and dataclasses.
func TestEventsHavePlatoonsShape(t *testing.T) {
	folder := t.TempDir()
	a := newAgent(t, &world{perStep: 0.25}, tools).WithEvents(func(int) string { return folder })
	s := script{"root": {addOne, launch("child", 3), "ok"}, "child": {finish("error")}}
	var onDisk []int
	root := playWith(t, a, rootTask, func(ctx context.Context, conversation []chat.Message) (string, error) {
		onDisk = append(onDisk, len(readEvents(t, folder)))
		return s.reply(ctx, conversation)
	})
	equal(t, "events on disk before each turn", fmt.Sprint(onDisk), "[2 3 5 8]")

	events := readEvents(t, folder)
	var summary []string
	for _, e := range events {
		kind := strings.TrimPrefix(e["type"].(string), "trajectory_")
		equal(t, kind, keys(e), map[string]string{
			"created":    "collection_id process_id trajectory ts type",
			"task_set":   "collection_id process_id task trajectory_id ts type",
			"step_added": "collection_id error_message finish_message process_id reward step step_index trajectory_id ts type",
			"finished":   "collection_id error_message finish_message process_id reward trajectory_id ts type",
		}[kind])
		if e["reward"] != nil {
			summary = append(summary, fmt.Sprintln(kind, e["trajectory_id"] == root.ID, e["step_index"], e["reward"], e["finish_message"], e["error_message"]))
		}
	}
	equal(t, "events", strings.Join(summary, ""), `step_added true 0 0.25 <nil> <nil>
step_added false 0 0 <nil> <nil>
finished false <nil> 0 <nil> the environment failed: out of order
step_added true 1 0.5 <nil> <nil>
step_added true 2 1.75 ok <nil>
finished true <nil> 1.75 ok <nil>
`)
	equal(t, "a trajectory", keys(events[0]["trajectory"]), "error_message finish_message id misc parent_info reward steps task")
	equal(t, "a task", keys(events[1]["task"]), "fork_strategy goal id max_steps misc")
	equal(t, "a step", keys(events[2]["step"]), "code error misc output reward thought")
	equal(t, "the fork", fmt.Sprint(events[3]["trajectory"].(map[string]any)["parent_info"]), "map[fork_step:1 id:"+root.ID+"]")
}

func TestATaskIDStaysInTheFolderAndAReplayReplacesItsFile(t *testing.T) {
	for _, id := range []string{"/../../out", `..\x`, "a\x00b\n", strings.Repeat("é", 400), ""} {
		parent := t.TempDir()
		folder := filepath.Join(parent, "events")
		a := newAgent(t, &world{}, tools).WithEvents(func(int) string { return folder })
		for range 2 {
			playWith(t, a, agent.Task{ID: id, Goal: "root", Misc: json.RawMessage("{")}, script{"root": {"ok"}}.reply)
		}
		equal(t, "events", len(readEvents(t, folder)), 4)
		entries, err := os.ReadDir(parent)
		check(t, err)
		equal(t, "entries beside the folder", len(entries), 1)
	}
}

func TestALostEventEndsTheRun(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "events")
	a := newAgent(t, &world{}, tools).WithEvents(func(int) string { return folder })
	model := scripted.Model{Reply: func(context.Context, []chat.Message) (string, error) { return "ok", os.RemoveAll(folder) }}
	_, err := model.Play(t.Context(), a.Problem(rootTask), grpo.Rollout{})
	contains(t, fmt.Sprint(err), "writing an event")
}
