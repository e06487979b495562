package project

import "time"

// Config is config.yml with its defaults filled in and every value checked. Paths are already joined
// to the project's folder. Fields that hold one of several words hold them as the file spells them.
type Config struct {
	Name        string // project_name, or the folder's name; safe as one path element
	DatasetType string // RL or SFT
	Data        Data
	Model       Model
	Algorithm   Algorithm
	Rollout     Rollout
	Trainer     Trainer
	Engine      Engine
}

// The values of dataset_type.
const (
	RL  = "rl"
	SFT = "sft"
)

// Data says where the rows are and how a step takes them.
type Data struct {
	TrainFile string
	EvalFile  string  // "" when there is none
	ValSplit  float64 // the share of TrainFile that is held out
	BatchSize int     // rows a step
	GroupSize int     // rollouts a row
	Shuffle   bool
}

// Model names the base model and shapes the adapter.
type Model struct {
	Path    string // a folder or a hub name
	Adapter string // a PEFT folder to start from, or ""
	Rank    int
	Alpha   float64
	Targets []string // nil means every projection
}

// Algorithm selects the RL loss.
type Algorithm struct {
	LossFn        string // ppo, importance_sampling or cispo
	ScaleRewards  string // group, batch or none
	Aggregation   string // token, sequence or constant
	KLPenalty     float64
	ClipLow       float64
	ClipHigh      float64
	CispoCap      float64
	MaskTruncated bool
}

// Rollout controls sampling and scoring.
type Rollout struct {
	MaxTokens        int // 0 means what the context leaves
	MaxContextWindow int
	Temperature      float64
	TopP             float64
	TopK             int   // 0 means off
	Thinking         *bool // enable_thinking for the chat template; nil leaves it to the template
	IncludeThinking  bool  // whether rewards see think blocks
	RewardTimeout    time.Duration
}

// Trainer sets the length of the run and the optimizer. At least one of NumEpochs and MaxSteps is set.
type Trainer struct {
	NumEpochs       int // 0 means that the data repeats until MaxSteps
	MaxSteps        int // 0 means no limit
	Seed            uint64
	LearningRate    float64
	Schedule        string // constant, linear or cosine
	WarmupSteps     int
	UpdatesPerBatch int
	Beta1           float64
	Beta2           float64
	Eps             float64
	WeightDecay     float64
	GradClip        float64 // 0 means off
	SaveStep        int     // also save the adapter every so many steps; 0 means at the end only
}

// Engine says where to compute.
type Engine struct {
	Device  string // auto, cpu or cuda
	Memory  int64  // a ceiling in bytes; 0 means what is free
	Threads int    // 0 means every core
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
		Engine: Engine{Device: "auto"},
	}
}
