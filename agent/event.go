package agent

// The types of Platoon's events.
const (
	eventCreated  = "trajectory_created"
	eventTaskSet  = "trajectory_task_set"
	eventStep     = "trajectory_step_added"
	eventFinished = "trajectory_finished"
)

// rewardPrefix starts the name of each reward in a step.
const rewardPrefix = "reward/"

// event is one line of an event file.
type event struct {
	Type         string           `json:"type"`
	Trajectory   *emptyTrajectory `json:"trajectory,omitempty"`
	TrajectoryID string           `json:"trajectory_id,omitempty"`
	Task         *taskRecord      `json:"task,omitempty"`
	StepIndex    *int             `json:"step_index,omitempty"`
	Step         *step            `json:"step,omitempty"`
	*standing
	CollectionID string  `json:"collection_id"`
	ProcessID    int     `json:"process_id"`
	Time         float64 `json:"ts"`
}

// standing is how a trajectory stands.
type standing struct {
	Reward  float64 `json:"reward"`
	Message *string `json:"finish_message"`
	Error   *string `json:"error_message"`
}

type emptyTrajectory struct {
	ID     string      `json:"id"`
	Task   *taskRecord `json:"task"`
	Parent *parentInfo `json:"parent_info"`
	Steps  [0]step     `json:"steps"`
	standing
	Misc struct{} `json:"misc"`
}

type parentInfo struct {
	ID       string `json:"id"`
	ForkStep int    `json:"fork_step"`
}

type taskRecord struct {
	Task
	ForkStrategy string `json:"fork_strategy"`
	Ancestors    []Task `json:"parent_tasks,omitempty"` // from the root down
}

type step struct {
	Code    string   `json:"code"`
	Thought string   `json:"thought"`
	Output  string   `json:"output"` // with the environment's observation
	Error   string   `json:"error"`
	Reward  float64  `json:"reward"`
	Misc    stepMisc `json:"misc"`
}

type stepMisc struct {
	Action  actionMisc         `json:"action_misc"`
	Rewards map[string]float64 `json:"reward_misc"`
}

type actionMisc struct {
	Text       string   `json:"text"`
	Calls      int      `json:"calls"` // cells or tool calls
	CallErrors []string `json:"call_errors,omitempty"`
	Usage      usage    `json:"usage"`
	Completion string   `json:"completion_id,omitempty"` // none for the loop guard's step
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
}
