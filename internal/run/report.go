package run

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"lockstep/grpo"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
	"lockstep/internal/stats"
	"lockstep/model/chat"
)

// Report is the result of an evaluation.
type Report struct {
	Model     string              `json:"model,omitempty"`
	Adapter   string              `json:"adapter,omitempty"`
	File      string              `json:"file"`
	Rows      int                 `json:"rows"`
	Loss      *metrics.Number     `json:"loss,omitempty"`       // sft and midtrain
	TeacherKL *metrics.Number     `json:"teacher_kl,omitempty"` // distill
	Intervals map[string]Interval `json:"intervals"`
	// Difference is this model's scores less those of Base, row by row.
	Difference map[string]Interval `json:"difference,omitempty"`
	*Scores
	Stats metrics.Stats `json:"stats,omitempty"` // with an environment
	Base  *Report       `json:"base,omitempty"`

	measures []measure
}

// Err returns an error if the report is of rewards, and not one answer has any.
func (r *Report) Err() error {
	scored := func(a Answer) bool { return !math.IsNaN(float64(a.Reward)) }
	if r.Scores == nil || r.RewardMean == nil || slices.ContainsFunc(r.Answers, scored) {
		return nil
	}
	for _, a := range r.Answers {
		if len(a.Errors) > 0 {
			return fmt.Errorf("no answer could be scored: %s", a.Errors[0])
		}
	}
	return errors.New("no answer could be scored")
}

// Interval is a value with its 95% confidence interval.
type Interval struct {
	Value metrics.Number `json:"value"`
	Low   metrics.Number `json:"low"`
	High  metrics.Number `json:"high"`
}

// Scores describes the model's answers. Apart from pass@k and Answers, it is of the first temperature.
type Scores struct {
	Samples       int                       `json:"samples"`
	Temperature   float64                   `json:"temperature"`
	RewardMean    *metrics.Number           `json:"reward_mean,omitempty"`
	Rewards       map[string]metrics.Number `json:"rewards,omitempty"`
	PassAtK       map[int]float64           `json:"pass_at_k,omitempty"`
	Temperatures  map[int]float64           `json:"temperatures,omitempty"` // by k
	Truncated     int                       `json:"truncated"`
	FailedRewards int                       `json:"failed_rewards"`
	Answers       []Answer                  `json:"answers,omitempty"`
}

// Answer is one graded episode.
type Answer struct {
	Row         string                    `json:"row"`
	Temperature float64                   `json:"temperature"`
	Prompt      []chat.Message            `json:"prompt"`
	Completion  string                    `json:"completion"`         // the model's last turn
	Messages    []chat.Message            `json:"messages,omitempty"` // all after the prompt, if they are several
	Rewards     map[string]metrics.Number `json:"rewards"`
	Reward      metrics.Number            `json:"reward"`
	Errors      []string                  `json:"errors,omitempty"`
	Truncated   bool                      `json:"truncated"`
}

// measure is one quantity, row by row.
type measure struct {
	key   string // in JSON
	label string // in a table; "" leaves it out
	share bool   // it lies between 0 and 1
	rows  []stats.Ratio
}

func newInterval(e stats.Estimate) Interval {
	return Interval{metrics.Number(e.Value), metrics.Number(e.Low), metrics.Number(e.High)}
}

// add records a measure and returns its value.
func (r *Report) add(m measure) *metrics.Number {
	estimate := stats.Mean
	if m.share {
		estimate = stats.Share
	}
	r.measures = append(r.measures, m)
	r.Intervals[m.key] = newInterval(estimate(m.rows))
	return new(r.Intervals[m.key].Value)
}

// differences returns after less before, for every measure that both have.
func differences(after, before *Report) map[string]Interval {
	changes := map[string]Interval{}
	for _, m := range after.measures {
		i := slices.IndexFunc(before.measures, func(old measure) bool { return old.key == m.key })
		if i < 0 {
			continue
		}
		estimate := stats.MeanDifference
		if m.share && before.measures[i].share {
			estimate = stats.ShareDifference
		}
		changes[m.key] = newInterval(estimate(m.rows, before.measures[i].rows))
	}
	return changes
}

func (v evaluation) newReport() *Report {
	return &Report{File: v.data.rows.File(), Rows: v.data.rows.Len(), Intervals: map[string]Interval{}}
}

func (v evaluation) lossReport(losses []stats.Ratio) *Report {
	r := v.newReport()
	r.Loss = r.add(measure{key: "loss", label: "loss", rows: losses})
	return r
}

func (v evaluation) sampledReport(rounds []round) (*Report, error) {
	r, first := v.newReport(), rounds[0]
	summary := grpo.Summarize(first.groups)
	r.Scores = &Scores{
		Samples:       first.samples,
		Temperature:   first.temperature,
		PassAtK:       map[int]float64{},
		Temperatures:  map[int]float64{},
		Truncated:     summary.Truncated,
		FailedRewards: summary.FailedRewards,
	}
	if v.job.teacher != nil {
		r.TeacherKL = r.add(measure{key: "teacher_kl", label: "teacher_kl", rows: divergences(first.groups)})
	} else {
		r.addRewards(first.groups, slices.Sorted(maps.Keys(summary.RewardMeans)), v.job.hasEnvironment())
	}
	for _, sampled := range rounds {
		if err := r.addPasses(sampled, v.passes); err != nil {
			return nil, err
		}
		for _, group := range sampled.groups {
			row, err := v.data.rows.Row(group.Problem)
			if err != nil {
				return nil, err
			}
			for _, episode := range group.Episodes {
				r.Answers = append(r.Answers, newAnswer(row, episode, sampled.temperature))
			}
		}
	}
	return r, nil
}

func (r *Report) addRewards(groups []grpo.Group, names []string, hasEnvironment bool) {
	r.Rewards = map[string]metrics.Number{}
	for _, name := range names {
		m := scoreMeasure("rewards."+name, name, groups, func(e grpo.Episode) (float64, bool) {
			score, named := e.Rewards[name]
			// An environment names a reward when it gives it, so a trajectory that ended sooner has earned 0.
			return score, named || hasEnvironment && !math.IsNaN(e.Total)
		})
		r.Rewards[name] = *r.add(m)
	}
	total := scoreMeasure("reward_mean", "", groups, func(e grpo.Episode) (float64, bool) { return e.Total, true })
	if len(names) != 1 {
		total.label = "total reward"
	}
	r.RewardMean = r.add(total)
}

// scoreMeasure sums a score over each group, leaving out those that are absent or failed. It is a share if
// every row has it, and it is always 0 or 1.
func scoreMeasure(key, label string, groups []grpo.Group, score func(grpo.Episode) (float64, bool)) measure {
	m := measure{key: key, label: label, share: true, rows: make([]stats.Ratio, len(groups))}
	for i, group := range groups {
		for _, episode := range group.Episodes {
			if value, present := score(episode); present && !math.IsNaN(value) {
				m.rows[i].Sum += value
				m.rows[i].Count++
				m.share = m.share && (value == 0 || value == 1)
			}
		}
		m.share = m.share && m.rows[i].Count > 0
	}
	return m
}

// divergences counts each sampled token once, as training's teacher_kl does.
func divergences(groups []grpo.Group) []stats.Ratio {
	rows := make([]stats.Ratio, len(groups))
	for i, group := range groups {
		summary := grpo.Summarize([]grpo.Group{group})
		rows[i].Count = float64(summary.TokensSampled)
		rows[i].Sum = summary.TeacherKL * rows[i].Count
	}
	return rows
}

func (r *Report) addPasses(sampled round, passes func(grpo.Episode) bool) error {
	for _, k := range sampled.ks {
		name := fmt.Sprint("pass@", k)
		m := measure{key: name, label: name, share: true}
		for _, group := range sampled.groups {
			chance, err := grpo.PassAtK([]grpo.Group{group}, k, passes)
			if err != nil {
				return err
			}
			m.rows = append(m.rows, stats.Ratio{Sum: chance, Count: 1})
		}
		r.PassAtK[k], r.Temperatures[k] = float64(*r.add(m)), sampled.temperature
	}
	return nil
}

func newAnswer(row *project.Row, e grpo.Episode, temperature float64) Answer {
	opening := promptLength(row, e.Messages)
	added := e.Messages[opening:]
	a := Answer{
		Row:         row.Position(),
		Temperature: temperature,
		Prompt:      e.Messages[:opening],
		Completion:  lastReply(added),
		Rewards:     metrics.Numbers(e.Rewards),
		Reward:      metrics.Number(e.Total),
		Errors:      errorTexts(e.Errors),
		Truncated:   e.Truncated,
	}
	if len(added) > 1 {
		a.Messages = added
	}
	return a
}

// lastAssistant returns the index of the model's last message, or -1.
func lastAssistant(messages []chat.Message) int {
	for i, message := range slices.Backward(messages) {
		if message.Role == "assistant" {
			return i
		}
	}
	return -1
}

func lastReply(messages []chat.Message) string {
	if i := lastAssistant(messages); i >= 0 {
		return messages[i].Content
	}
	return ""
}
