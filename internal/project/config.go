package project

import (
	"encoding/json"
	"time"
)

// Config is config.yml with its defaults filled in and every value checked. Paths are already joined
// to the project's folder. Fields that hold one of several words hold them as the file spells them.
type Config struct {
	Name        string    `json:"project_name"` // project_name, or the folder's name; safe as one path element
	DatasetType string    `json:"dataset_type"` // RL, SFT, Distill or Midtrain
	Models      []string  `json:"-"`            // every entry of model.path, for one run each; Model.Path is the first
	Data        Data      `json:"data"`
	Model       Model     `json:"model"`
	Algorithm   Algorithm `json:"algorithm"`
	Rollout     Rollout   `json:"rollout"`
	Teacher     Teacher   `json:"teacher"`
	Sandbox     Sandbox   `json:"sandbox"`
	Trainer     Trainer   `json:"trainer"`
	Evals       []Eval    `json:"evals"`
	Engine      Engine    `json:"engine"`

	Env      Env      `json:"env,omitzero"`
	Watchdog Watchdog `json:"watchdog,omitzero"`
	Platoon  *Platoon `json:"platoon,omitempty"` // nil unless the file is one of Platoon's
	WandB    WandB    `json:"wandb,omitzero"`
}

// Env chooses the environment that an agent plays in. It is zero for a project without one. An empty word
// or a nil flag leaves the choice to the environment.
type Env struct {
	Name         string          `json:"name"`              // a bundled one, FILE.py:Class or package.module:Class, as written
	Options      json.RawMessage `json:"options,omitempty"` // an object, which the environment checks; nil without any
	Actions      string          `json:"actions"`           // code, tools or text
	Reasoning    *bool           `json:"reasoning"`
	FilterErrors *bool           `json:"filter_errors"`
	History      string          `json:"history"`   // turns or single
	MaxSteps     int             `json:"max_steps"` // 0 leaves it to each task
	StepTimeout  time.Duration   `json:"step_timeout_ns"`
	Events       bool            `json:"events"`
}

// Watchdog ends a run in which no work finishes for a time.
type Watchdog struct {
	Timeout  time.Duration `json:"timeout_ns"` // 0 means off
	ExitCode int           `json:"exit_code"`
}

// Platoon holds what only Platoon's files say. Such a run resumes when it is run again, and does not score
// the held-out tasks before and after training.
type Platoon struct {
	Folder    string `json:"folder"`     // of the run
	StartFrom string `json:"start_from"` // weights to start from: a folder, a tinker:// path or an earlier run; or ""

	WarmupShare float64 `json:"warmup_share,omitempty"` // of the run's steps; if it is not 0, it decides Trainer.WarmupSteps
}

// The values of dataset_type.
const (
	RL       = "rl"
	SFT      = "sft"
	Distill  = "distill"
	Midtrain = "midtrain"
)

// Samples reports whether training draws replies from the model.
func (c Config) Samples() bool { return c.DatasetType == RL || c.DatasetType == Distill }

// EachEpoch stands in place of a number of steps, for the end of every epoch. n times it is every n epochs.
const EachEpoch = -1

// Due reports whether something that happens every so many steps, at [EachEpoch], or never (0),
// follows a step. Steps count from 1.
func Due(every, step, stepsPerEpoch int) bool {
	if every < 0 {
		every *= -stepsPerEpoch
	}
	return every > 0 && step%every == 0
}

// Data says where the rows are and how a step takes them.
type Data struct {
	TrainFile string  `json:"train_file"` // "" when the environment's own tasks are used
	EvalFile  string  `json:"eval_file"`  // "" when there is none
	ValSplit  float64 `json:"val_split"`  // the share of TrainFile that is held out
	BatchSize int     `json:"batch_size"` // rows a step
	GroupSize int     `json:"group_size"` // rollouts a row
	Shuffle   bool    `json:"shuffle"`
	DropLast  bool    `json:"drop_last,omitempty"`  // whether an epoch leaves out a last batch that is not full
	SameOrder bool    `json:"same_order,omitempty"` // whether one shuffle serves all epochs

	Columns map[string]string `json:"columns,omitempty"` // a row's field -> the column of the files that holds it
	Rewards []string          `json:"rewards,omitempty"` // of the rows that name none
}

// Model names the base model and shapes the adapter.
type Model struct {
	Path    string   `json:"path"`    // a folder, a hub name, or the name or id of an earlier run
	Adapter string   `json:"adapter"` // a PEFT folder to start from, or ""
	Rank    int      `json:"qlora_rank"`
	Alpha   float64  `json:"qlora_alpha"`
	Targets []string `json:"lora_targets"` // nil means every projection but lm_head
	Name    string   `json:"name"`         // a label for the result, as it was written
	// Quantize is "nf4", "none", or "" if it is not set. A job decides it, and stores none as "".
	Quantize string `json:"quantize,omitempty"`
}

// Algorithm selects the RL loss.
type Algorithm struct {
	LossFn        string  `json:"loss_fn"`       // ppo, importance_sampling, cispo or dro
	Estimator     string  `json:"adv_estimator"` // grpo, gae or reinforce
	Lambda        float64 `json:"gae_lambda"`
	ScaleRewards  string  `json:"scale_rewards"`   // group, batch or none
	Aggregation   string  `json:"aggregation"`     // token, sequence, constant or sum
	KLPenalty     float64 `json:"kl_penalty_coef"` // 0 in distill
	ClipLow       float64 `json:"clip_low"`
	ClipHigh      float64 `json:"clip_high"`
	CispoCap      float64 `json:"cispo_cap"`
	CispoFloor    float64 `json:"cispo_floor,omitempty"`
	DROBeta       float64 `json:"dro_beta,omitempty"` // 0 unless LossFn is dro
	MaskTruncated bool    `json:"mask_truncated"`
}

// Rollout controls sampling and scoring.
type Rollout struct {
	MaxTokens        int           `json:"max_tokens"` // 0 means what the context leaves
	MaxContextWindow int           `json:"max_context_window"`
	Temperature      float64       `json:"temperature"`
	TopP             float64       `json:"top_p"`
	TopK             int           `json:"top_k"`            // 0 means off
	Thinking         *bool         `json:"enable_thinking"`  // enable_thinking for the chat template; nil leaves it to the template
	Effort           string        `json:"reasoning_effort"` // minimal, low, medium, high or xhigh; "" leaves it to the template
	IncludeThinking  bool          `json:"include_thinking"` // whether rewards see think blocks
	RewardTimeout    time.Duration `json:"reward_timeout_ns"`

	MaxTurns      int           `json:"max_turns"`
	Termination   string        `json:"termination_policy"` // last_tool or max_turns
	ToolTimeout   time.Duration `json:"tool_timeout_ns"`
	Timeout       time.Duration `json:"rollout_timeout_ns"`      // for one episode; 0 means no limit
	MaxToolTokens int           `json:"max_tool_response"`       // 0 means no limit
	MaxToolChars  int           `json:"max_tool_response_chars"` // 0 means no limit
	MCP           URLs          `json:"mcp_url"`                 // as written, keys and all

	MaxOpenGroups int `json:"max_open_groups,omitempty"` // groups in play at once; 0 means no limit
}

// Teacher is the model whose logprobs distill learns from. It is zero for other dataset types.
type Teacher struct {
	Path     string `json:"path"`               // like Model.Path
	Adapter  string `json:"adapter"`            // a PEFT folder, or ""
	Agentic  bool   `json:"agentic"`            // whether the student is offered tools
	Quantize string `json:"quantize,omitempty"` // like Model.Quantize
}

// Sandbox says how functions marked sandbox=True are confined.
type Sandbox struct {
	Backend string `json:"backend"`  // auto, docker, podman, bubblewrap or none
	Memory  int64  `json:"memory"`   // bytes for each sandbox; 0 leaves it to the back end
	MaxOpen int    `json:"max_open"` // sandboxes open at once; 0 leaves it to the back end
}

// Eval is an evaluation that repeats during training, on the rows of [Project.EvalRows].
type Eval struct {
	Name    string `json:"name"`     // unique; letters, digits, _, - and . only
	Step    int    `json:"step"`     // every so many steps, or EachEpoch; see Due
	Passes  []Pass `json:"passes"`   // by rising K; empty unless the dataset type is rl
	File    string `json:"file"`     // "" means the held-out rows, or else the training rows
	MaxRows int    `json:"max_rows"` // 0 means all

	// Each of these that is not 0 replaces the setting of training.
	MaxSteps      int           `json:"max_steps,omitempty"`
	StepTimeout   time.Duration `json:"step_timeout_ns,omitempty"`
	Timeout       time.Duration `json:"rollout_timeout_ns,omitempty"`
	MaxOpenGroups int           `json:"max_open_groups,omitempty"`
}

// Pass is one pass@k and the temperature that it is sampled at.
type Pass struct {
	K           int     `json:"k"`
	Temperature float64 `json:"temperature"`
}

// Trainer sets the length of the run and the optimizer. At least one of NumEpochs and MaxSteps is set.
type Trainer struct {
	NumEpochs       int     `json:"num_epochs"` // 0 means that the data repeats until MaxSteps
	MaxSteps        int     `json:"max_steps"`  // 0 means no limit
	Seed            uint64  `json:"seed"`
	LearningRate    float64 `json:"learning_rate"`
	Schedule        string  `json:"schedule"` // constant, linear or cosine
	WarmupSteps     int     `json:"warmup_steps"`
	UpdatesPerBatch int     `json:"updates_per_batch"`
	Beta1           float64 `json:"beta1"`
	Beta2           float64 `json:"beta2"`
	Eps             float64 `json:"eps"`
	WeightDecay     float64 `json:"weight_decay"`
	GradClip        float64 `json:"grad_clip"` // 0 means off
	SaveStep        int     `json:"save_step"` // also save every so many steps, or at EachEpoch; 0 means at the end only

	SaveInterval    time.Duration `json:"save_interval_ns"` // also save when so long has passed since the last checkpoint; 0 means never
	KeepCheckpoints int           `json:"keep_checkpoints"` // the newest so many, at least 2; 0 means those of SaveStep and the newest two

	Minibatches  int  `json:"minibatches,omitempty"`   // optimizer steps a batch, each on its share of the groups; 0 means 1
	SkipEmpty    bool `json:"skip_empty,omitempty"`    // whether a minibatch without data takes no optimizer step
	MaxStaleness int  `json:"max_staleness,omitempty"` // steps by which sampling may run ahead of training
}

// Engine says where to compute.
type Engine struct {
	Device  string `json:"device"`  // auto, cpu or cuda
	Memory  int64  `json:"memory"`  // a ceiling in bytes; 0 means what is free
	Threads int    `json:"threads"` // 0 means every core

	URL      string        `json:"url,omitempty"`   // of a service that computes in place of this machine
	Model    string        `json:"model,omitempty"` // that service's name for the model, if it is not Model.Path
	RetryFor time.Duration `json:"retry_for_ns"`    // how long a service that does not answer is tried

	ReuseForward bool `json:"reuse_forward"`
	CheckEvery   int  `json:"check_every"` // steps between independent checks of the reused forward pass
}

func defaultConfig() Config {
	return Config{
		Data:  Data{TrainFile: "train.jsonl", GroupSize: 4, Shuffle: true},
		Model: Model{Rank: 32},
		Algorithm: Algorithm{
			LossFn:       "ppo",
			Estimator:    "grpo",
			Lambda:       0.95,
			ScaleRewards: "group",
			Aggregation:  "token",
			KLPenalty:    0.01,
			ClipLow:      0.2,
			ClipHigh:     0.2,
			CispoCap:     5,
		},
		Rollout: Rollout{
			MaxContextWindow: 32768,
			Temperature:      1,
			TopP:             1,
			RewardTimeout:    time.Minute,
			MaxTurns:         1,
			Termination:      "last_tool",
			ToolTimeout:      time.Minute,
		},
		Sandbox: Sandbox{Backend: "auto"},
		Trainer: Trainer{
			LearningRate:    1e-4,
			Schedule:        "constant",
			UpdatesPerBatch: 1,
			Beta1:           0.9,
			Beta2:           0.95,
			Eps:             1e-8,
			GradClip:        1,
			SaveInterval:    10 * time.Minute,
		},
		Engine: Engine{Device: "auto", RetryFor: 2 * time.Minute, ReuseForward: true, CheckEvery: 10},
	}
}
