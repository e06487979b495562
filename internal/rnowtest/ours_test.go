package rnowtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/templates"
)

func TestEveryTemplateOfOursTrains(t *testing.T) {
	tests := map[string]func(*workspace){
		"blank":      func(w *workspace) { w.trainFirstRow(puppet{right: "It is 7", wrong: "It is 8"}, 1, "") },
		"quickstart": trainQuickstart,
		"sft":        func(w *workspace) { w.train(randomModel(w.t)) },
		"rl-single":  func(w *workspace) { w.train(puppet{right: "It is 7", wrong: "No idea"}.write(w.t)) },
		"rl-tools":   trainShop,
		"distill":    trainDistill,
		"midtrain":   func(w *workspace) { w.train(randomModel(w.t)) },
		"gsm8k":      func(w *workspace) { w.trainFirstRow(puppet{right: "It is 1200", wrong: "It is 200"}, 1, "") },

		"number-search": trainNumberSearch,
		"textcraft":     trainTextcraft,
		"codegrep":      trainCodegrep,
	}
	problems := filepath.Join(t.TempDir(), "problems.jsonl")
	problem := `{"question": "What is twice 600?", "answer": "2 * 600 = 1200\n#### 1,200"}` + "\n"
	must(t, os.WriteFile(problems, []byte(strings.Repeat(problem, 2)), 0o666))
	for _, name := range templates.Names() {
		t.Run(name, func(t *testing.T) {
			if tests[name] == nil {
				t.Fatal("the template has no test")
			}
			w := newWorkspace(t)
			w.exit(0, "init", "--template", name, "--dataset", problems)
			tests[name](w)
		})
	}
}

func trainQuickstart(w *workspace) {
	w.trainFirstRow(puppet{right: fmt.Sprint(w.firstMetadata()["answer"]), wrong: "No idea"}, 1, "", "data.eval_file=null")
}

func trainShop(w *workspace) {
	warmup := w.train(randomModel(w.t), "--config", "warmup.yml")
	w.exit(0, "check", "model.path="+warmup)

	metadata := w.firstMetadata()
	answer := fmt.Sprint(metadata["answer"])
	shops, _ := metadata["shops"].(map[string]any)
	if len(shops) != 1 {
		w.t.Fatalf("want one shop in %v", metadata)
	}
	for city := range shops {
		w.trainFirstRow(puppet{toolCall("stock", "city", city), "It has " + answer, "It has 0"}, 1, answer)
	}
}

func trainDistill(w *workspace) {
	teacher := fixture.LoadWithTokenizer(w.t, "qwen3")
	w.train(randomModel(w.t), "teacher.path="+teacher.Model, "teacher.adapter="+teacher.Adapter)
}
