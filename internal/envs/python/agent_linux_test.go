package python

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"lockstep/agent"
	"lockstep/internal/envs"
	"lockstep/internal/pyenv"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

// fromGuide returns a project with the guide's classes.
func fromGuide(t *testing.T) string {
	guide, err := os.ReadFile("../../../docs/python-environments.md")
	must(t, err)
	var source string
	for _, block := range regexp.MustCompile("(?s)```python\n(.*?)```").FindAllSubmatch(guide, -1) {
		source += string(block[1])
	}
	return write(t, files{"environment.py": source})
}

func TestTheGuidesTextEnvironment(t *testing.T) {
	p := open(t, "environment.py:Sum", envs.Options{Dir: fromGuide(t), Settings: []byte(`{"largest": 50}`)})
	_, heldOut, err := p.Tasks(t.Context())
	must(t, err)
	a, err := agent.New(t.Context(), p, agent.Options{Actions: p.Defaults().Actions})
	must(t, err)
	episode, err := scripted.Play(t.Context(), a.Problem(heldOut[0]), func(conversation []chat.Message) string {
		if strings.Contains(conversation[len(conversation)-1].Content, "the number alone") {
			return "100"
		}
		return "It is 100."
	})
	if err != nil || episode.Total != 1 || episode.Turns != 2 {
		t.Errorf("got %+v, %v", episode, err)
	}
}

func TestTheGuidesSubagentSharesItsBasket(t *testing.T) {
	dir := fromGuide(t)
	p := open(t, "environment.py:Shop", envs.Options{Dir: dir})
	python, err := pyenv.FindPython(dir)
	must(t, err)
	a, err := agent.New(t.Context(), p, agent.Options{Actions: p.Defaults().Actions, Sandbox: agent.Sandbox{Python: python, Project: dir}})
	must(t, err)
	episode, err := scripted.Play(t.Context(), a.Problem(agent.Task{Goal: "Buy two teas."}), func(conversation []chat.Message) string {
		if strings.Contains(conversation[len(conversation)-1].Content, "Buy the first.") {
			return "<python>buy('tea')\nfinish('one')</python>"
		}
		return "<python>await launch_subagent('Buy the first.', 2)\nfinish(str(buy(item='tea')))</python>"
	})
	if err != nil || episode.Total != 1 || episode.Message != "2" || len(episode.Children) != 1 || episode.Children[0].Total != 0 {
		t.Errorf("got %+v, %v", episode, err)
	}
}
