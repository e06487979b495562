package main

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"lockstep/kernels"
)

func TestThreadsChangeNoByte(t *testing.T) {
	// Long enough that every kernel has several tasks to share out.
	text := strings.Repeat("~", 150)
	for kind, rows := range map[string]string{
		"rl":  promptRow(text, lengthReward) + promptRow("two", lengthReward),
		"sft": strings.Repeat(fmt.Sprintf(`{"messages": [{"role": "user", "content": "one"}, {"role": "assistant", "content": %q}]}`+"\n", text), 2),
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorkspace(t)
			w.write("train.jsonl", rows)
			adapters := map[string][]int{}
			for _, threads := range []int{1, 2, 2*runtime.NumCPU() + 1} {
				folder := fmt.Sprint("threads-", threads)
				out := w.succeed("run", "--output", folder, "dataset_type="+kind, "trainer.max_steps=2", fmt.Sprint("engine.threads=", threads))
				assertContains(t, out.stderr, fmt.Sprintf(", %d thread", threads))
				adapter := w.read(folder + adapterFile)
				adapters[adapter] = append(adapters[adapter], threads)
			}
			for _, threads := range adapters {
				if len(adapters) > 1 {
					t.Errorf("threads %v train an adapter of their own", threads)
				}
			}
		})
	}
}

// numberIn returns the number that a pattern's group matches.
func numberIn(t *testing.T, text, pattern string) float64 {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("%q is missing from:\n%s", pattern, text)
	}
	number, err := strconv.ParseFloat(match[1], 64)
	check(t, err)
	return number
}

// pagesAtTheLimit returns a lower bound on the pages that a group's truncated completions fill at their last
// step: sequences can share only a page up to whose end they are equal.
func pagesAtTheLimit(group []episode) int {
	prefixes := map[string]bool{}
	for _, e := range group {
		tokens := e.Sequences[0].Tokens
		for end := kernels.PageSize; e.Truncated && end < len(tokens); end += kernels.PageSize {
			prefixes[fmt.Sprint(tokens[:end])] = true
		}
	}
	return len(prefixes)
}

func TestATightMemoryBudgetSamplesTheSameTokens(t *testing.T) {
	w := newWorkspace(t)
	run := func(folder, memory string) []string {
		return []string{"run", "--output", folder, "--adapter", w.Adapter, "engine.memory=" + memory,
			"data.batch_size=1", "data.group_size=24", "rollout.max_tokens=130", "trainer.max_steps=1"}
	}
	least := numberIn(t, w.fail(run("refused", "1MiB")...), `needs at least ([\d.]+) MiB`)
	tightPlan := w.succeed(run("tight", fmt.Sprintf("%.1fMiB", least+0.1))...).stderr
	loosePlan := w.succeed(run("loose", "1GiB")...).stderr
	if w.read("tight/rollouts.jsonl") != w.read("loose/rollouts.jsonl") {
		t.Error("the rollouts differ")
	}

	// A group starts as one, and advances in step. If it outgrows the pages, some of it was evicted.
	assertContains(t, tightPlan, "24 sequences at once")
	needed := float64(pagesAtTheLimit(decodeLines[episode](t, w.read("loose/rollouts.jsonl"))))
	tight, loose := numberIn(t, tightPlan, `(\d+) pages`), numberIn(t, loosePlan, `(\d+) pages`)
	if tight >= needed || loose < needed {
		t.Errorf("the group needs %v pages, which must lie between the plans' %v and %v", needed, tight, loose)
	}
}
