package run

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"lockstep/grpo"
	"lockstep/internal/console"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
)

func newWarnings() (*warnings, *strings.Builder) {
	var said strings.Builder
	j := &Job{console: console.New(&said)}
	j.Config.DatasetType, j.Config.Data.GroupSize = project.RL, 8
	j.Config.Rollout = project.Rollout{Temperature: 1, MaxTokens: 8, MaxContextWindow: 64, MaxTurns: 2}
	return &warnings{job: j}, &said
}

// stepOf has an episode for each letter: g is good, e has no advantage, c is cut off, and f failed.
func stepOf(number int, letters string) grpo.Step {
	var group grpo.Group
	for _, letter := range letters {
		e := grpo.Episode{Advantage: 1, Truncated: letter == 'c'}
		switch letter {
		case 'e':
			e.Advantage = 0
		case 'f':
			e.Advantage, e.Total, e.Rewards = 0, math.NaN(), map[string]float64{"judge": math.NaN()}
			e.Errors = []error{errors.New("reward judge on train.jsonl:1: rewards.py:3: timed out after 60s")}
		}
		group.Episodes = append(group.Episodes, e)
	}
	return grpo.Step{Number: number, Groups: []grpo.Group{group}}
}

func TestWarningsAreRepeatedSparingly(t *testing.T) {
	type phase struct {
		steps   int
		letters string
	}
	for _, c := range []struct {
		name, setting string
		phases        []phase
		want          []int
	}{
		{"healthy", "", []phase{{9, "eeee"}, {1, "geeeeeec"}, {9, "eeee"}}, nil},
		{"equal", "data.group_size", []phase{{1, "gg"}, {200, "ee"}}, []int{11, 36, 86, 186}},
		{"cut off, and again", "rollout.max_tokens", []phase{{1, "cc"}, {5, "gg"}, {1, "cc"}, {50, "gg"}, {2, "cc"}}, []int{1, 58}},
		{"cut off, and worse", "rollout.max_tokens", []phase{{3, "cggg"}, {3, "cccg"}}, []int{1, 4}},
		{"a few failed, then many", "rollout.reward_timeout", []phase{{40, "fggggggg"}, {30, "ffgg"}}, []int{1, 41, 66}},
	} {
		w, said := newWarnings()
		for _, p := range c.phases {
			for range p.steps {
				w.observeStep(stepOf(w.step+1, p.letters))
			}
		}
		var steps []int
		for _, match := range regexp.MustCompile(`warning: step (\d+): .*`+c.setting).FindAllStringSubmatch(said.String(), -1) {
			step, _ := strconv.Atoi(match[1])
			steps = append(steps, step)
		}
		if !slices.Equal(steps, c.want) || strings.Count(said.String(), "warning") != len(c.want) {
			t.Errorf("%s: want warnings that name %s at %v, got:\n%s", c.name, c.setting, c.want, said)
		}
	}
}

func TestAShortRunWithEqualRewardsIsWarnedOfAtItsEnd(t *testing.T) {
	for datasetType, want := range map[string]bool{project.RL: true, project.Distill: false} {
		w, said := newWarnings()
		w.job.Config.DatasetType, w.job.Config.Rollout.Temperature = datasetType, 0
		w.observeStep(stepOf(1, "ee"))
		w.summarize()
		if strings.Contains(said.String(), "raise rollout.temperature above 0") != want {
			t.Errorf("%s: got %q", datasetType, said)
		}
	}
}

func TestARunStallsOnlyAfterUnscoredStepsInARow(t *testing.T) {
	w, _ := newWarnings()
	for step := 1; step <= 20; step++ {
		w.observeStep(stepOf(step, map[bool]string{true: "fe", false: "ff"}[step == 10]))
		if err := w.stalled(); (err != nil) != (step == 20) || err != nil && !strings.Contains(err.Error(), "timed out") {
			t.Errorf("step %d: got %v", step, err)
		}
	}
}

func TestTheVerdictCoversTheStepsBeforeAResume(t *testing.T) {
	for unscored, fails := range map[int]bool{1: false, 2: true} {
		folder := t.TempDir()
		for _, rl := range []*metrics.RL{{Episodes: 2, Unscored: 2}, {Episodes: 2, Unscored: unscored}} {
			if err := metrics.Append(folder, metrics.Step{RL: rl}, nil); err != nil {
				t.Fatal(err)
			}
		}
		w, _ := newWarnings()
		if err := w.verdict(folder); (err != nil) != fails || fails && !strings.Contains(fmt.Sprint(err), "no episode could be scored") {
			t.Errorf("with %d of 2 unscored, got %v", unscored, err)
		}
	}
}
