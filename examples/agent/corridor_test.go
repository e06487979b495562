package main

import (
	"strings"
	"testing"

	"lockstep/agent"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

func TestOnlyWalkingToTheDoorIsRewarded(t *testing.T) {
	for actions, say := range map[string]func(direction string) string{
		"text":  func(d string) string { return d },
		"tools": func(d string) string { return scripted.ToolCall("walk", map[string]string{"direction": d}) },
	} {
		player, err := agent.New(t.Context(), corridor{byText: actions == "text"}, agent.Options{Actions: actions})
		if err != nil {
			t.Fatal(err)
		}
		solver := func(conversation []chat.Message) string {
			if strings.Contains(conversation[len(conversation)-1].Content, "your left") {
				return say("left")
			}
			return say("right")
		}
		boaster := func([]chat.Message) string { return "I am at the door." }
		for _, task := range tasks() {
			for want, reply := range []func([]chat.Message) string{boaster, solver} {
				if e, err := scripted.Play(t.Context(), player.Problem(task), reply); err != nil || e.Total != float64(want) {
					t.Errorf("%s, %s: got %v and %v, want %d", actions, task.ID, e.Total, err, want)
				}
			}
		}
	}
}
