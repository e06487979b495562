package envs

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	"lockstep/agent"
)

type settings struct {
	Count int      `json:"count"`
	Seed  uint64   `json:"seed,omitempty"`
	Names []string `json:"names"`
}

func TestDecodeKeepsTheDefaultsOfKeysThatAreNotSet(t *testing.T) {
	for text, want := range map[string]settings{
		``:                             {Count: 3, Names: []string{"a"}},
		`{"names": null, "seed": 7}`:   {Count: 3, Seed: 7, Names: []string{"a"}},
		`{"count": 0, "names": ["b"]}`: {Names: []string{"b"}},
	} {
		got := settings{Count: 3, Names: []string{"a"}}
		if err := (Options{Settings: []byte(text)}).Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestDecodeNamesTheKeyThatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		`[1]`:            "env.options must be an object, found array",
		`{"Count": 1}`:   "env.options.Count is not an option of this environment, which takes count, names, seed",
		`{"count": 1.5}`: "env.options.count must be a whole number, found number 1.5",
		`{"seed": -1}`:   "env.options.seed must be a whole number that is not negative, found number -1",
		`{"names": "a"}`: "env.options.names must be a list, found string",
	} {
		if err := (Options{Settings: []byte(text)}).Decode(new(settings)); fmt.Sprint(err) != want {
			t.Errorf("%s gives %v, want %s", text, err, want)
		}
	}
}

func TestReadTask(t *testing.T) {
	for row, want := range map[string]agent.Task{
		`{"goal": "Go.", "id": "a.1", "max_steps": 2, "misc": {"k": 1}, "fork_strategy": "subtask"}`: {
			ID: "a.1", Goal: "Go.", MaxSteps: 2, Misc: []byte(`{"k": 1}`),
		},
		`{"goal": null, "id": null, "max_steps": null, "misc": null}`: {},
		`{"id": 12}`:    {ID: "12"},
		`{"id": "007"}`: {ID: "007"},
	} {
		if got, err := ReadTask([]byte(row)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, %v", row, got, err)
		}
	}
	for row, want := range map[string]string{
		`"Go."`:            "a row must be an object, found string",
		`{"goal": 3}`:      "goal must be a string, found number",
		`{"id": []}`:       "id must be a string, found array",
		`{"max_steps": 0}`: "max_steps is 0: make it at least 1, or leave it out",
		`{"misc": [1]}`:    "misc must be an object, found array",
	} {
		if _, err := ReadTask([]byte(row)); fmt.Sprint(err) != want {
			t.Errorf("%s gives %v, want %s", row, err, want)
		}
	}
}

// FuzzReadTask checks that a task that was read can be written and read again.
func FuzzReadTask(f *testing.F) {
	f.Add(`{"goal": "Go.", "id": 4, "max_steps": 2, "misc": {"k": [1]}}`)
	f.Add(`{"misc": null, "id": "é"}`)
	f.Fuzz(func(t *testing.T, row string) {
		task, err := ReadTask([]byte(row))
		if err != nil {
			return
		}
		written, err := json.Marshal(task)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := ReadTask(written); err != nil || again.ID != task.ID || again.Goal != task.Goal || again.MaxSteps != task.MaxSteps {
			t.Errorf("%s gives %+v, %v; want %+v", written, again, err, task)
		}
	})
}
