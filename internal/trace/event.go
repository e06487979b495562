package trace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// The types of Platoon's events.
const (
	Created   = "trajectory_created"
	TaskSet   = "trajectory_task_set"
	StepAdded = "trajectory_step_added"
	Finished  = "trajectory_finished"
)

// Event is a line of an event file.
type Event struct {
	Origin       Origin      `json:"-"`
	Type         string      `json:"type"`
	Time         float64     `json:"ts"`
	Trajectory   *Trajectory `json:"trajectory"`
	TrajectoryID Text        `json:"trajectory_id"`
	Task         Task        `json:"task"`
	StepIndex    int         `json:"step_index"`
	Step         Step        `json:"step"`
	Standing
}

// Size estimates the memory that an event keeps, in bytes.
func (e Event) Size() int {
	const overhead = 512
	size := overhead + len(e.Task.Goal) + len(e.Task.Misc) + len(e.Finish) + len(e.Error)
	if e.Trajectory != nil {
		size += len(e.Trajectory.Task.Goal) + len(e.Trajectory.Task.Misc)
	}
	for _, f := range e.Step.Fields {
		size += len(f.Text)
	}
	return size
}

// Text is a JSON value for reading: a string as it is, nothing for an empty value, and JSON otherwise.
type Text string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	switch value := string(data); {
	case value == "null" || value == "{}" || value == "[]":
		*t = ""
	case data[0] == '"':
		return json.Unmarshal(data, (*string)(t))
	default:
		*t = Text(value)
	}
	return nil
}

// Field is a named piece of text.
type Field struct{ Name, Text string }

// Step is one action and its result. An environment chooses the fields.
type Step struct {
	Fields  []Field
	Reward  *float64
	Rewards map[string]float64
}

// leadingFields are those of a step that writes code, in the order in which they happen.
var leadingFields = []string{"thought", "code", "output", "error"}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Step) UnmarshalJSON(data []byte) error {
	var values map[string]Text
	if data[0] != '{' {
		data = fmt.Appendf(nil, `{"value":%s}`, data)
	}
	if err := json.Unmarshal(data, &values); err != nil {
		return err
	}
	if s.Reward = numberIn(values["reward"]); s.Reward != nil {
		delete(values, "reward")
	}
	reply, rewards := readMisc(values["misc"])
	s.Rewards = rewards
	if values["code"] == "" {
		s.add("reply", string(reply))
	}
	for _, name := range slices.Concat(leadingFields, slices.Sorted(maps.Keys(values))) {
		s.add(name, string(values[name]))
		delete(values, name)
	}
	return nil
}

// readMisc takes what it knows from a step's misc, in which an environment may put anything.
func readMisc(text Text) (reply Text, rewards map[string]float64) {
	var misc struct {
		Action  struct{ Text Text } `json:"action_misc"`
		Rewards map[string]Text     `json:"reward_misc"`
	}
	_ = json.Unmarshal([]byte(text), &misc) // parts of another shape stay empty
	rewards = map[string]float64{}
	for key, value := range misc.Rewards {
		if name, isReward := strings.CutPrefix(key, "reward/"); isReward && numberIn(value) != nil {
			rewards[name] = *numberIn(value)
		}
	}
	return misc.Action.Text, rewards
}

// numberIn returns nil for what is no number. Python counts its booleans as numbers.
func numberIn(text Text) *float64 {
	var x *float64
	if json.Unmarshal([]byte(cmp.Or(booleans[text], text)), &x) != nil {
		return nil
	}
	return x
}

var booleans = map[Text]Text{"true": "1", "false": "0"}

func (s *Step) add(name, text string) { s.Fields = withField(s.Fields, name, text) }

func (s *Step) field(name string) string {
	if i := slices.IndexFunc(s.Fields, func(f Field) bool { return f.Name == name }); i >= 0 {
		return s.Fields[i].Text
	}
	return ""
}

// A record is a line of any input: a whole rollout, or else an event.
type record struct {
	whole *Rollout
	event Event
	step  int // of a line of rollouts.jsonl
}

func (r record) events() []Event {
	if r.whole != nil {
		return r.whole.Events()
	}
	return []Event{r.event}
}

// pythonValue matches the numbers that Python writes and JSON lacks, and strings, so as to skip them.
var pythonValue = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

func withoutNonFinite(text []byte) []byte {
	return pythonValue.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte("null")
	})
}

// anyLine has the keys of an event and of a dump, and the one that marks a line of rollouts.jsonl.
type anyLine struct {
	Event
	CollectionID Text            `json:"collection_id"`
	ID           Text            `json:"id"`
	Trajectories json.RawMessage `json:"trajectories"`
	Row          *Text           `json:"row"`
}

// parse tells the kind of a line by its keys. The origin has the file and the line's place in it.
func parse(text []byte, at Origin) (record, error) {
	if at.InLog {
		return parseEpisode(text, at)
	}
	var line anyLine
	err := json.Unmarshal(text, &line)
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		err = json.Unmarshal(withoutNonFinite(text), &line)
	}
	switch {
	case err != nil:
		return record{}, err
	case line.Trajectories != nil:
		at.ID = string(line.ID)
		return parseDump(line.Trajectories, at)
	case line.Type == "" && line.Row != nil:
		return parseEpisode(text, at)
	case line.Type == "":
		return record{}, errors.New("it is not an event, a dump or an episode")
	}
	line.Origin = Origin{Path: at.Path, Place: at.Place, ID: string(line.CollectionID)}
	return checkedEvent(line.Event)
}

func checkedEvent(e Event) (record, error) {
	if e.Type == Created && e.Trajectory != nil {
		e.TrajectoryID = e.Trajectory.ID
	}
	if e.Type == Created && e.Trajectory == nil || e.Type == StepAdded && e.TrajectoryID == "" {
		return record{}, errors.New("the event names no trajectory")
	}
	return record{event: e}, nil
}

// parseDump reads the trajectories in their order, which alone says that the first is the root.
func parseDump(trajectories []byte, at Origin) (record, error) {
	rollout := &Rollout{Origin: at}
	decoder := json.NewDecoder(bytes.NewReader(trajectories))
	if opening, err := decoder.Token(); err != nil || opening != json.Delim('{') || !decoder.More() {
		return record{}, errors.New("the dump has no trajectories")
	}
	for decoder.More() {
		key, err := decoder.Token()
		t := &Trajectory{Finished: true}
		if err := cmp.Or(err, decoder.Decode(t)); err != nil {
			return record{}, err
		}
		t.ID = Text(fmt.Sprint(key))
		rollout.Trajectories = append(rollout.Trajectories, t)
	}
	return record{whole: rollout}, nil
}
