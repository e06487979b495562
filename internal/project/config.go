package project

import "time"

// Config is config.yml with its defaults filled in and every value checked. Paths are already joined
// to the project's folder. Fields that hold one of several words hold them as the file spells them.
type Config struct {
	Name        string    `json:"project_name"` // project_name, or the folder's name; safe as one path element
	DatasetType string    `json:"dataset_type"` // RL or SFT
	Data        Data      `json:"data"`
	Model       Model     `json:"model"`
	Algorithm   Algorithm `json:"algorithm"`
	Rollout     Rollout   `json:"rollout"`
	Trainer     Trainer   `json:"trainer"`
	Engine      Engine    `json:"engine"`
}

// The values of dataset_type.
const (
	RL  = "rl"
	SFT = "sft"
)

// Data says where the rows are and how a step takes them.
type Data struct {
	TrainFile string  `json:"train_file"`
	EvalFile  string  `json:"eval_file"`  // "" when there is none
	ValSplit  float64 `json:"val_split"`  // the share of TrainFile that is held out
	BatchSize int     `json:"batch_size"` // rows a step
	GroupSize int     `json:"group_size"` // rollouts a row
	Shuffle   bool    `json:"shuffle"`
}

// Model names the base model and shapes the adapter.
type Model struct {
	Path    string   `json:"path"`    // a folder or a hub name
	Adapter string   `json:"adapter"` // a PEFT folder to start from, or ""
	Rank    int      `json:"qlora_rank"`
	Alpha   float64  `json:"qlora_alpha"`
	Targets []string `json:"lora_targets"` // nil means every projection
}

// Algorithm selects the RL loss.
type Algorithm struct {
	LossFn        string  `json:"loss_fn"`       // ppo, importance_sampling or cispo
	ScaleRewards  string  `json:"scale_rewards"` // group, batch or none
	Aggregation   string  `json:"aggregation"`   // token, sequence or constant
	KLPenalty     float64 `json:"kl_penalty_coef"`
	ClipLow       float64 `json:"clip_low"`
	ClipHigh      float64 `json:"clip_high"`
	CispoCap      float64 `json:"cispo_cap"`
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
	IncludeThinking  bool          `json:"include_thinking"` // whether rewards see think blocks
	RewardTimeout    time.Duration `json:"reward_timeout_ns"`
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
	SaveStep        int     `json:"save_step"` // also save the adapter every so many steps; 0 means at the end only
}

// Engine says where to compute.
type Engine struct {
	Device  string `json:"device"`  // auto, cpu or cuda
	Memory  int64  `json:"memory"`  // a ceiling in bytes; 0 means what is free
	Threads int    `json:"threads"` // 0 means every core

	ReuseForward bool `json:"reuse_forward"`
	CheckEvery   int  `json:"check_every"` // steps between independent checks of the reused forward pass
}

func defaultConfig() Config {
	return Config{
		Data:  Data{TrainFile: "train.jsonl", GroupSize: 4, Shuffle: true},
		Model: Model{Rank: 32},
		Algorithm: Algorithm{
			LossFn:       "ppo",
			ScaleRewards: "group",
			Aggregation:  "token",
			KLPenalty:    0.01,
			ClipLow:      0.2,
			ClipHigh:     0.2,
			CispoCap:     5,
		},
		Rollout: Rollout{MaxContextWindow: 32768, Temperature: 1, TopP: 1, RewardTimeout: time.Minute},
		Trainer: Trainer{
			LearningRate:    1e-4,
			Schedule:        "constant",
			UpdatesPerBatch: 1,
			Beta1:           0.9,
			Beta2:           0.95,
			Eps:             1e-8,
			GradClip:        1,
		},
		Engine: Engine{Device: "auto", ReuseForward: true, CheckEvery: 10},
	}
}
