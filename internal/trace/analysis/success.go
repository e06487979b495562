package analysis

import (
	"errors"
	"math"
	"strconv"

	"lockstep/internal/console"
	"lockstep/internal/trace"
)

// successReward names the reward that says whether a task was solved.
const successReward = "success"

// Rule says which rollouts succeeded. It is a flag's value, and its zero value is "auto".
type Rule struct {
	text  string
	least *float64
}

// Set takes auto, platoon, or the least total reward of a success.
func (r *Rule) Set(text string) error {
	if text == "auto" || text == "platoon" {
		*r = Rule{text: text}
		return nil
	}
	least, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(least) {
		return errors.New("write auto, platoon, or the least reward that counts as success")
	}
	*r = Rule{text, &least}
	return nil
}

// String returns the rule as it was written.
func (r *Rule) String() string {
	if r.text == "" {
		return "auto"
	}
	return r.text
}

// Type names the value in a command's help.
func (*Rule) Type() string { return "rule" }

// Tally counts rollouts as they are judged.
type Tally struct {
	Label     string `json:"label"`
	Rollouts  int    `json:"rollouts"`
	Successes int    `json:"successes"`
	ByName    int    `json:"judged_by_success_reward"`
	Disputed  int    `json:"platoon_disagrees"`
}

func (t *Tally) judge(rule Rule, root *trace.Trajectory) bool {
	success := exactlyOne(root)
	named, hasNamed := root.Rewards()[successReward]
	switch {
	case rule.least != nil:
		success = root.Reward != nil && *root.Reward >= *rule.least
	case hasNamed && rule.text != "platoon":
		success = named >= 1
		t.ByName++
	}
	t.Rollouts++
	if success {
		t.Successes++
	}
	if success != exactlyOne(root) {
		t.Disputed++
	}
	return success
}

// exactlyOne is Platoon's rule, by which a bonus can hide a success or pass for one.
func exactlyOne(root *trace.Trajectory) bool {
	isOne := func(reward *float64) bool { return reward != nil && *reward == 1 }
	return isOne(root.Reward) || len(root.Steps) > 0 && isOne(root.Steps[len(root.Steps)-1].Reward)
}

// explain says how the tallied rollouts were judged.
func (r Rule) explain(tallies ...Tally) string {
	const platoon = "the total reward, or the last step's, is exactly 1"
	var all Tally
	for _, t := range tallies {
		all.Rollouts, all.ByName, all.Disputed = all.Rollouts+t.Rollouts, all.ByName+t.ByName, all.Disputed+t.Disputed
	}
	text := "the reward named success is 1 or more"
	switch {
	case r.least != nil:
		text = "the total reward is " + r.text + " or more"
	case all.ByName == 0:
		text = platoon
	case all.ByName < all.Rollouts:
		text += "; without one, " + platoon
	}
	if all.Disputed > 0 {
		text += ". --success platoon judges " + console.Count(all.Disputed, "rollout") + " otherwise"
	}
	return "Success: " + text + "."
}
