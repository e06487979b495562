package bench

import (
	"fmt"

	"lockstep/engine"
	"lockstep/internal/resident"
)

// Memory is the engine's plan, in bytes.
type Memory struct {
	Total     int `json:"total"`
	Weights   int `json:"weights"`
	Adapters  int `json:"adapters"`
	Workspace int `json:"workspace"`
	Overhead  int `json:"overhead"`
}

// PeakMemory is the most memory that a benchmark used.
type PeakMemory struct {
	Bytes int `json:"bytes"`
	// Source is "resident", the process's peak resident set with its mapped files, or "plan", which is
	// a ceiling and not a measurement.
	Source string `json:"source"`
}

func peakMemory(plan engine.MemoryPlan) PeakMemory {
	if plan.Device.Kind == "cpu" {
		if bytes, ok := resident.Peak(); ok {
			return PeakMemory{bytes, "resident"}
		}
	}
	return PeakMemory{plan.Total(), "plan"}
}

func (m PeakMemory) String() string {
	source := "the peak resident set"
	if m.Source == "plan" {
		source = "the plan's ceiling, not measured"
	}
	return fmt.Sprintf("peak memory %.2f GiB (%s)", float64(m.Bytes)/(1<<30), source)
}
