package analysis

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"lockstep/internal/console"
	"lockstep/internal/trace"
)

const (
	// maxIssues bounds the memory. Past it, a report holds a uniform sample.
	maxIssues        = 50_000
	reasonCharacters = 400
	examplesShown    = 3
)

// Issue is one trajectory of a rollout that did not succeed, or what a model noticed in that rollout.
type Issue struct {
	Origin     trace.Origin `json:"-"`
	Task       string       `json:"task_id"`
	Collection string       `json:"collection_id"`
	Trajectory string       `json:"trajectory_id"`
	Title      string       `json:"title"`
	Reason     string       `json:"reason"`
	Steps      []int        `json:"step_refs"`
	Source     string       `json:"source"`
	Analysis   string       `json:"analysis,omitempty"`
	Cluster    string       `json:"-"`
	number     int          // among all that were found
}

// ErrorOptions says which issues to keep.
type ErrorOptions struct {
	Rule             Rule
	IncludeSuccesses bool
	Sample           int // if above 0, keep so many of the issues that have a message
	Seed             uint64
	NoCluster        bool
}

// Report is the result of [Errors].
type Report struct {
	Tally
	Options ErrorOptions
	Found   int // Issues may be a sample of these
	Issues  []*Issue
}

// Errors lists the issues of a side's rollouts, each with its normalised message as its cluster.
func Errors(ctx context.Context, side Side, o ErrorOptions) (*Report, error) {
	r := &Report{Tally: Tally{Label: side.Label}, Options: o, Issues: []*Issue{}}
	random := rand.New(rand.NewPCG(o.Seed, 0))
	for rollout := range side.Source.Rollouts {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		success := r.judge(o.Rule, rollout.Root())
		if success && !o.IncludeSuccesses {
			continue
		}
		for _, t := range rollout.Trajectories {
			if issue := issueOf(rollout, t, success); o.Sample == 0 || issue.Reason != "" {
				r.offer(issue, random)
			}
		}
	}
	if r.Rollouts == 0 {
		return nil, side.Source.ErrEmpty()
	}
	slices.SortFunc(r.Issues, func(a, b *Issue) int { return a.number - b.number })
	return r, nil
}

func issueOf(r *trace.Rollout, t *trace.Trajectory, success bool) *Issue {
	issue := &Issue{
		Origin: r.Origin, Task: cmp.Or(string(r.Root().Task.ID), "unknown"), Collection: r.ID, Trajectory: string(t.ID),
		Title: "behavior", Reason: clip(string(cmp.Or(t.Finish, t.Error)), reasonCharacters),
		Steps: []int{}, Source: r.Path, Cluster: symptom(t),
	}
	if issue.Reason != "" {
		issue.Title = "failure"
	}
	if len(t.Steps) > 0 {
		issue.Steps = []int{len(t.Steps) - 1}
	}
	if t != r.Root() {
		issue.Cluster = "sub-agent: " + issue.Cluster
	}
	if success {
		issue.Cluster = "in a success: " + issue.Cluster
	}
	return issue
}

// offer is one step of reservoir sampling.
func (r *Report) offer(issue *Issue, random *rand.Rand) {
	issue.number = r.Found
	r.Found++
	if len(r.Issues) < min(cmp.Or(r.Options.Sample, maxIssues), maxIssues) {
		r.Issues = append(r.Issues, issue)
	} else if i := random.IntN(r.Found); i < len(r.Issues) {
		r.Issues[i] = issue
	}
}

// Clusters groups the issues, unless the options say not to.
func (r *Report) Clusters() []Group[*Issue] {
	if r.Options.NoCluster {
		return nil
	}
	return GroupBy(r.Issues, func(i *Issue) string { return i.Cluster })
}

// MarshalJSON writes Platoon's keys, issues and clusters, and ours.
func (r *Report) MarshalJSON() ([]byte, error) {
	clusters := map[string][]map[string]string{}
	for _, g := range r.Clusters() {
		for _, i := range g.Members {
			clusters[g.Label] = append(clusters[g.Label], map[string]string{"task_id": i.Task, "title": i.Title, "trajectory_id": i.Trajectory})
		}
	}
	return json.Marshal(map[string]any{
		"issues": r.Issues, "clusters": clusters, "success": r.Options.Rule.String(), "counts": r.Tally, "issues_found": r.Found,
	})
}

// Label describes an issue in one escaped line.
func (i *Issue) Label() string {
	label := i.Task
	if i.Origin.Place != "" {
		label += " (" + i.Origin.Place + ")"
	}
	return strings.TrimSpace(trace.Brief(label, 200) + "  " + trace.Brief(i.Reason, 100))
}

// Summary returns the counts, and how success was judged.
func (r *Report) Summary() string {
	count := console.Count(len(r.Issues), "issue")
	if r.Found > len(r.Issues) {
		count += fmt.Sprintf(", sampled from %d", r.Found)
	}
	return fmt.Sprintf("%s\n%s\n%s", r.Tally, r.Options.Rule.explain(r.Tally), count)
}

// String returns the summary, and each cluster with a few examples, as plain, escaped text.
func (r *Report) String() string {
	var out strings.Builder
	out.WriteString(r.Summary() + "\n")
	if r.Options.NoCluster {
		for _, i := range r.Issues {
			writeMember(&out, i.Label(), i.Analysis)
		}
	}
	for _, g := range r.Clusters() {
		fmt.Fprintf(&out, "\n%5d  %s\n", len(g.Members), g.Label)
		examples := slices.CompactFunc(g.Members, func(a, b *Issue) bool { return a.Task == b.Task })
		for _, i := range examples[:min(len(examples), examplesShown)] {
			writeMember(&out, i.Label(), i.Analysis)
		}
	}
	return out.String()
}
