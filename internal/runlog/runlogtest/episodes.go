package runlogtest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"

	"lockstep/internal/metrics"
	"lockstep/model/chat"
)

// episodes returns a step's. In group 1 they call a tool, and in group 2 they launch sub-agents.
func (r *Run) episodes(random *rand.Rand) []metrics.Episode {
	var all []metrics.Episode
	for group := range r.o.Groups {
		row := (r.Step-1)%3*r.o.Groups + group + 1
		var mean metrics.Number
		for range r.o.GroupSize {
			t := r.trajectory(random, row, group%4 == 1)
			if group%4 == 2 {
				t.Children = []metrics.Trajectory{r.trajectory(random, row+1, true), r.trajectory(random, row+2, false)}
				t.Children[0].Children = []metrics.Trajectory{r.trajectory(random, row+3, false)}
			}
			mean += t.Reward / metrics.Number(r.o.GroupSize)
			all = append(all, metrics.Episode{Step: r.Step, Group: group, Row: fmt.Sprintf("train.jsonl:%d", row), Trajectory: t})
		}
		for i := len(all) - r.o.GroupSize; i < len(all); i++ {
			if all[i].Advantage = all[i].Reward - mean; r.o.Edit != nil {
				r.o.Edit(&all[i])
			}
		}
	}
	return all
}

func (r *Run) trajectory(random *rand.Rand, row int, withTool bool) metrics.Trajectory {
	a, b := 11+row*7, 3+row%9
	t := metrics.Trajectory{Rewards: map[string]metrics.Number{"correct": 1, "format": 1}, Turns: 1, Sequences: make([]metrics.Sequence, 1)}
	answer := a * b
	if random.Float64() > r.skill(r.Step) {
		answer, t.Rewards["correct"] = answer+1+random.IntN(9), 0
	}
	say := func(text string, message object) {
		t.Messages = append(t.Messages, r.message(message))
		extend(&t.Sequences[0], text+"\n", message["role"] == "assistant", random)
	}
	question := fmt.Sprintf("What is %d × %d?", a, b)
	say(question, object{"role": "user", "content": question})
	if withTool {
		r.callTool(&t, say, fmt.Sprintf("%d * %d", a, b), answer, random.IntN(5) == 0)
	}
	thought, reply := fmt.Sprintf("Take the tens first, then the units: %d.", answer), fmt.Sprintf("The answer is %d.", answer)
	if t.Truncated = random.IntN(12) == 0; t.Truncated {
		reply, t.Rewards["format"] = "The answer, if we check the", 0
	}
	say("<think>"+thought+"</think>"+reply,
		object{"role": "assistant", "content": []object{{"type": "thinking", "thinking": thought}, {"type": "text", "text": reply}}})
	t.Reward = 0.75*t.Rewards["correct"] + 0.25*t.Rewards["format"]
	return t
}

func (r *Run) callTool(t *metrics.Trajectory, say func(string, object), expression string, answer int, fails bool) {
	call := object{"id": "call_0", "type": "function", "function": object{"name": "calculate", "arguments": object{"expression": expression}}}
	say("calculate("+expression+")", object{"role": "assistant", "content": "", "tool_calls": []object{call}})
	result := fmt.Sprint(answer)
	if fails {
		result, t.ToolErrors = "Error: timed out", []string{"calculate: timed out"}
	}
	say(result, object{"role": "tool", "tool_call_id": "call_0", "name": "calculate", "content": result})
	t.Turns++
}

func (r *Run) message(fields object) (m chat.Message) {
	data, err := json.Marshal(fields)
	r.check(err)
	r.check(m.UnmarshalJSON(data))
	return m
}

// words are the tokens from 256 on. Those below are single bytes.
var words = []string{"<think>", "</think>", "What", " is", "The", " answer", "Take", " the", " tens", " first", " then", " units", "calculate"}

func extend(s *metrics.Sequence, text string, sampled bool, random *rand.Rand) {
	for text != "" {
		token, length := int(text[0]), 1
		for i, word := range words {
			if strings.HasPrefix(text, word) {
				token, length = 256+i, len(word)
			}
		}
		mask, logprob := 0, 0.0
		if sampled {
			mask, logprob = 1, -0.5*random.ExpFloat64()*random.ExpFloat64()
		}
		s.Tokens, s.Mask, s.Logprobs = append(s.Tokens, int32(token)), append(s.Mask, mask), append(s.Logprobs, float32(logprob))
		text = text[length:]
	}
}

func tokenizerFile() object {
	vocabulary, spare := map[string]int{}, rune(256)
	for b := range 256 {
		symbol := rune(b)
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad { // byte-level BPE moves what does not print
			symbol, spare = spare, spare+1
		}
		vocabulary[string(symbol)] = b
	}
	for i, word := range words {
		vocabulary[strings.ReplaceAll(word, " ", "Ġ")] = 256 + i
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}
	return object{"pre_tokenizer": byteLevel, "decoder": byteLevel, "model": object{"type": "BPE", "vocab": vocabulary, "merges": []string{}}}
}
