package trace

import "slices"

// Rollout is one attempt at a task, which Platoon calls a collection.
type Rollout struct {
	Origin
	Trajectories []*Trajectory // in the order of their creation, so the root is first
}

// Origin tells rollouts apart, and is enough to [Load] one again.
type Origin struct {
	Path   string
	ID     string
	Place  string // in a run, like "step 3"
	Line   int    // of a dump among others
	Offset int64  // of a line of rollouts.jsonl
	InLog  bool
}

// Trajectory is the steps of one agent.
type Trajectory struct {
	ID     Text    `json:"id"`
	Task   Task    `json:"task"`
	Parent *Parent `json:"parent_info"`
	Steps  []Step  `json:"steps"`
	Standing
	Finished bool    `json:"-"`
	Summary  Summary `json:"-"`
}

// Standing is how a trajectory stands.
type Standing struct {
	Reward *float64 `json:"reward"` // nil if it is unscored
	Finish Text     `json:"finish_message"`
	Error  Text     `json:"error_message"`
}

// Summary is what rollouts.jsonl says of a whole trajectory, where events say it step by step or not at all.
type Summary struct {
	Rewards    map[string]float64
	Advantage  *float64
	ToolErrors []string
	Request    Text // the prompt's last message, which tells sub-agents apart where their system prompt cannot
}

// Task is what a trajectory was asked to do.
type Task struct {
	ID       Text `json:"id"`
	Goal     Text `json:"goal"`
	MaxSteps Text `json:"max_steps"`
	Misc     Text `json:"misc"`
}

// Parent says who launched a sub-agent, and after how many steps.
type Parent struct {
	ID       Text `json:"id"`
	ForkStep int  `json:"fork_step"`
}

// Root returns the first trajectory, which every rollout that this package hands out has.
func (r *Rollout) Root() *Trajectory { return r.Trajectories[0] }

// Steps counts the steps of all trajectories.
func (r *Rollout) Steps() int {
	count := 0
	for _, t := range r.Trajectories {
		count += len(t.Steps)
	}
	return count
}

// Find returns a trajectory, or nil.
func (r *Rollout) Find(id Text) *Trajectory {
	if i := slices.IndexFunc(r.Trajectories, func(t *Trajectory) bool { return t.ID == id }); i >= 0 {
		return r.Trajectories[i]
	}
	return nil
}

// Apply adds an event, and returns the trajectory that it changed. That is nil for an event of an
// unknown type, and for the task or the end of a trajectory that never began.
func (r *Rollout) Apply(e Event) *Trajectory {
	t := r.Find(e.TrajectoryID)
	if t == nil && (e.Type == Created || e.Type == StepAdded) {
		t = &Trajectory{ID: e.TrajectoryID}
		r.Trajectories = append(r.Trajectories, t)
	}
	if t == nil {
		return nil
	}
	switch e.Type {
	case Created:
		*t = *e.Trajectory
		t.Steps, t.Finished = nil, false
	case TaskSet:
		t.Task = e.Task
	case StepAdded:
		t.Steps = append(t.Steps, e.Step)
		t.update(e.Standing)
	case Finished:
		t.Finished = true
		t.update(e.Standing)
	default:
		return nil
	}
	return t
}

// update keeps what a later event leaves out.
func (s *Standing) update(later Standing) {
	if later.Reward != nil {
		s.Reward = later.Reward
	}
	if later.Finish != "" {
		s.Finish = later.Finish
	}
	if later.Error != "" {
		s.Error = later.Error
	}
}

// Rewards adds up each named reward.
func (t *Trajectory) Rewards() map[string]float64 {
	if t.Summary.Rewards != nil {
		return t.Summary.Rewards
	}
	sums := map[string]float64{}
	for _, s := range t.Steps {
		for name, reward := range s.Rewards {
			sums[name] += reward
		}
	}
	return sums
}

// LastError returns the latest error that the trajectory read and could have recovered from, or "".
func (t *Trajectory) LastError() string {
	for _, s := range slices.Backward(t.Steps) {
		if text := s.field("error"); text != "" {
			return text
		}
	}
	if n := len(t.Summary.ToolErrors); n > 0 {
		return t.Summary.ToolErrors[n-1]
	}
	return ""
}

// Events returns events that build the rollout again. They have no times.
func (r *Rollout) Events() []Event {
	var events []Event
	for _, t := range r.Trajectories {
		add := func(e Event) {
			e.Origin, e.TrajectoryID = r.Origin, t.ID
			events = append(events, e)
		}
		add(Event{Type: Created, Trajectory: &Trajectory{ID: t.ID, Task: t.Task, Parent: t.Parent, Summary: t.Summary}})
		var total *float64
		for i, s := range t.Steps {
			if s.Reward != nil {
				total = new(orZero(total) + *s.Reward)
			}
			standing := Standing{Reward: total}
			if i == len(t.Steps)-1 {
				standing = t.Standing
			}
			add(Event{Type: StepAdded, StepIndex: i, Step: s, Standing: standing})
		}
		if t.Finished {
			add(Event{Type: Finished, Standing: t.Standing})
		}
	}
	return events
}

func orZero(x *float64) float64 {
	if x == nil {
		return 0
	}
	return *x
}
