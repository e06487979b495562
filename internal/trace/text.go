package trace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"lockstep/internal/console"
)

// labelWidth is more than any terminal shows of a label.
const labelWidth = 200

// withField leaves out a field that has no text.
func withField(fields []Field, name, text string) []Field {
	if strings.TrimSpace(text) == "" {
		return fields
	}
	return append(fields, Field{name, text})
}

// Brief makes any text one short, escaped line.
func Brief(text string, limit int) string {
	const bytesPerCharacter = 8 // so that runs of spaces rarely use up the opening
	opening := text[:min(len(text), limit*bytesPerCharacter)]
	return console.Line(strings.Join(strings.Fields(opening), " "), limit)
}

// Score writes a reward, which may be missing.
func Score(reward *float64) string {
	if reward == nil {
		return "-"
	}
	return fmt.Sprintf("%.4g", *reward)
}

func namedScores(rewards map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(rewards)) {
		parts = append(parts, name+" "+Score(new(rewards[name])))
	}
	return strings.Join(parts, ", ")
}

// Label describes a trajectory in one escaped line.
func (t *Trajectory) Label() string {
	name := cmp.Or(t.Task.ID, t.ID)
	if t.Parent != nil {
		name = "sub-agent " + Text(Brief(string(cmp.Or(t.Summary.Request, t.Task.Goal, t.ID)), 40))
	}
	label := fmt.Sprintf("%s  reward %s  %s", name, Score(t.Reward), console.Count(len(t.Steps), "step"))
	switch {
	case t.Error != "":
		label += "  error"
	case !t.Finished:
		label += "  unfinished"
	}
	return console.Line(label, labelWidth)
}

// Details returns all that is known of a trajectory but its steps.
func (t *Trajectory) Details() []Field {
	fields := withField(nil, "goal", string(t.Task.Goal))
	fields = withField(fields, "finish", string(t.Finish))
	fields = withField(fields, "error", string(t.Error))
	fields = withField(fields, "tool errors", strings.Join(t.Summary.ToolErrors, "\n"))
	fields = withField(fields, "rewards", namedScores(t.Rewards()))
	if t.Summary.Advantage != nil {
		fields = withField(fields, "advantage", Score(t.Summary.Advantage))
	}
	fields = withField(fields, "budget", string(t.Task.MaxSteps))
	return withField(fields, "misc", string(t.Task.Misc))
}

// Label describes a step in one escaped line: what the model did, and what came of it.
func (s Step) Label(index int) string {
	label := fmt.Sprint(index)
	if orZero(s.Reward) != 0 {
		label += fmt.Sprintf(" [%+.4g]", *s.Reward)
	}
	action := cmp.Or(s.field("code"), s.field("call"), s.field("reply"), s.field("thought"))
	if action == "" && len(s.Fields) > 0 {
		action = s.Fields[0].Text
	}
	label += " " + cmp.Or(Brief(action, labelWidth/2), "(empty)")
	if result := cmp.Or(s.field("error"), s.field("output")); result != "" {
		label += " -> " + Brief(result, labelWidth/2)
	}
	return label
}

// Failed reports whether the step's action raised an error.
func (s Step) Failed() bool { return s.field("error") != "" }

// Details returns a step's fields and rewards.
func (s Step) Details() []Field {
	return withField(slices.Clone(s.Fields), "rewards", namedScores(s.Rewards))
}

// Shown returns a field's text as a person should see it: escaped, and indented if it is a JSON object.
func (f Field) Shown() string {
	var indented bytes.Buffer
	if f.Name == "misc" && json.Indent(&indented, []byte(f.Text), "", "  ") == nil {
		return console.Escape(indented.String())
	}
	return console.Escape(strings.TrimRight(f.Text, "\r\n"))
}

// writeFields indents every line, so that no text can pass for a heading. It leaves out misc, which repeats the rest.
func writeFields(out *strings.Builder, indent string, fields []Field) {
	for _, f := range fields {
		if f.Name != "misc" || len(fields) == 1 {
			fmt.Fprintf(out, "%s%s: %s\n", indent, Brief(f.Name, labelWidth), strings.ReplaceAll(f.Shown(), "\n", "\n"+indent+"  "))
		}
	}
}

// String returns the whole rollout as plain, escaped text, with each sub-agent under the one that launched it.
func (r *Rollout) String() string {
	var out strings.Builder
	tops, children := r.tree()
	var write func(t *Trajectory, indent string)
	write = func(t *Trajectory, indent string) {
		out.WriteString(indent + t.Label())
		if t == r.Root() && r.Place != "" {
			out.WriteString("  (" + r.Place + ")")
		}
		out.WriteString("\n")
		writeFields(&out, indent+"  ", t.Details())
		for i, s := range t.Steps {
			fmt.Fprintf(&out, "%s  step %d\n", indent, i)
			writeFields(&out, indent+"    ", s.Details())
		}
		for _, child := range children[t] {
			write(child, indent+"  ")
		}
	}
	for _, t := range tops {
		write(t, "")
	}
	return out.String()
}

// tree takes only an earlier trajectory for a parent, so that no file can make a cycle.
func (r *Rollout) tree() (tops []*Trajectory, children map[*Trajectory][]*Trajectory) {
	children, earlier := map[*Trajectory][]*Trajectory{}, map[Text]*Trajectory{}
	for _, t := range r.Trajectories {
		if t.Parent != nil && earlier[t.Parent.ID] != nil {
			parent := earlier[t.Parent.ID]
			children[parent] = append(children[parent], t)
		} else {
			tops = append(tops, t)
		}
		earlier[t.ID] = t
	}
	return tops, children
}

// String returns the event as plain, escaped text. Its first line names the rollout and the trajectory.
func (e Event) String() string {
	var out strings.Builder
	if e.Time > 0 {
		out.WriteString(time.Unix(int64(e.Time), 0).Format(time.TimeOnly) + " ")
	}
	what, fields := e.describe()
	fmt.Fprintf(&out, "%s/%s %s\n", shortID(e.Origin.ID), shortID(string(e.TrajectoryID)), console.Line(what, labelWidth))
	writeFields(&out, "  ", fields)
	return out.String()
}

func (e Event) describe() (string, []Field) {
	switch e.Type {
	case Created:
		what := strings.TrimSpace("begins " + string(e.Trajectory.Task.ID))
		if parent := e.Trajectory.Parent; parent != nil {
			what += " as a sub-agent of " + shortID(string(parent.ID))
		} else if e.Origin.Place != "" {
			what += " (" + e.Origin.Place + ")"
		}
		return what, withField(nil, "goal", string(e.Trajectory.Task.Goal))
	case TaskSet:
		return "task " + string(e.Task.ID), withField(nil, "goal", string(e.Task.Goal))
	case StepAdded:
		return fmt.Sprintf("step %d", e.StepIndex), e.Step.Details()
	case Finished:
		return "ends with reward " + Score(e.Reward), withField(withField(nil, "finish", string(e.Finish)), "error", string(e.Error))
	}
	return e.Type, nil
}

// shortID keeps the first part of a UUID.
func shortID(id string) string {
	const uuidLength = 36
	if len(id) == uuidLength {
		id, _, _ = strings.Cut(id, "-")
	}
	return console.Line(id, uuidLength)
}
