package grpo

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"
	"time"

	"lockstep/model/chat"
)

func TestATreeOfEpisodesReachesAnotherRankWhole(t *testing.T) {
	var call chat.Message
	if err := json.Unmarshal([]byte(`{"role": "tool", "tool_call_id": "1", "content": "ok"}`), &call); err != nil {
		t.Fatal(err)
	}
	episode := Episode{
		ID: "a", Messages: []chat.Message{{Role: "user", Content: "go"}, call}, PromptTokens: 1, TokensRead: 2, Turns: 3, ToolCalls: 4,
		Sequences: []Sequence{{
			Tokens: []int32{5, 6}, Mask: []bool{false, true}, Logprobs: []float32{0, -0.1}, Versions: []int32{0, 7},
			Untrained: []bool{false, true}, teacher: []float32{0, -0.2},
		}},
		ToolErrors: []error{errors.New("no such tool")}, Truncated: true, TimedOut: true, Message: "done", Error: "late", Duration: time.Second,
		Grade:     Grade{Rewards: map[string]float64{"zero": 0}, Total: 0.5, Errors: []error{errors.New("no score")}},
		TeacherKL: 0.1, Advantage: 2, byAgent: true,
	}
	for range 2 {
		episode.Children = []Episode{episode, episode}
	}
	sent := share{{Problem: 8, Name: "train.jsonl:9", Episodes: []Episode{episode}}}
	data, err := sent.GobEncode()
	var got share
	if err := errors.Join(err, got.GobDecode(data)); err != nil {
		t.Fatal(err)
	}
	if sent[0].foreign = true; !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v\nwant %+v", got, sent)
	}
}
