package serve

import (
	"cmp"
	"fmt"

	"lockstep/engine"
	"lockstep/internal/bytesize"
	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// Sizes are the user's choices for the memory plan. Zero values follow the model and the device.
type Sizes struct {
	Memory     int // bytes on the device; on the CPU, HostMemory is part of it
	HostMemory int // bytes for the adapters that are not on the device
	Context    int
	Rank       int
	Trainers   int // on the device at once, at Rank
	Samplers   int // likewise
	StepTokens int // of samples whose forward pass is kept for training; negative keeps none
}

// MaxAdapters bounds Sizes.Trainers and Sizes.Samplers.
const MaxAdapters = 1024

// plan is what a server opens its engine and its host with.
type plan struct {
	limits     engine.Limits
	hostMemory int // 0 leaves it to the host
}

// tier is an amount of room for adapters on the device. Smaller ranks fit more, and the rest take turns.
type tier struct{ rank, trainers, samplers int }

// tiers go from the most generous down. The last is taken whatever it costs: its rank is the Tinker SDK's default.
var tiers = []tier{{128, 4, 16}, {128, 2, 8}, {128, 1, 4}, {64, 1, 4}, {32, 1, 4}, {32, 1, 2}}

const (
	// adapterShare is the part of the memory beside the weights that adapters may take by default, as a divisor.
	// The rest is for pages and activations, which decide the speed.
	adapterShare = 4
	// cpuRoom is what the CPU tries to do with beside a small model's weights. A busy server comes to use all
	// that is planned, and a machine that computes on its CPU has other uses for its memory.
	cpuRoom = 8 << 30
)

// planFor divides a device for a server, which must be able to load adapters of leastRank.
func planFor(device kernels.Backend, config model.Config, s Sizes, leastRank int) (plan, error) {
	info := device.Info()
	weights := transformer.Bytes(device, config, min(cmp.Or(s.Context, config.MaxPositions), config.MaxPositions))
	budget := min(cmp.Or(s.Memory, info.Free/10*9), info.Free)
	if info.Kind == "cpu" && s.Memory == 0 {
		if p, err := s.planWithin(device, config, min(budget, weights+max(weights, cpuRoom)), weights, leastRank); err == nil {
			return p, nil
		}
	}
	return s.planWithin(device, config, budget, weights, leastRank)
}

func (s Sizes) planWithin(device kernels.Backend, config model.Config, budget, weights, leastRank int) (plan, error) {
	info := device.Info()
	var p plan
	for _, t := range tiers {
		p = plan{limits: s.limits(info, t, leastRank), hostMemory: s.HostMemory}
		layout, err := lora.NewLayout(config.Sites(), lora.Config{Rank: p.limits.Rank, Alpha: 1, Targets: lora.AllTargets(config.Sites())})
		if err != nil && t != tiers[len(tiers)-1] {
			continue // a large mixture has too many values at a high rank
		}
		if err != nil {
			return plan{}, fmt.Errorf("%w (see --max-rank)", err)
		}
		p.divide(info, budget, weights, layout)
		adapters := p.limits.Trainers*layout.AdapterBytes() + p.limits.Snapshots*layout.SnapshotBytes(info.DType)
		if adapters <= (p.limits.Memory-weights)/adapterShare && p.check(device, config) == nil {
			return p, nil
		}
	}
	return p, p.check(device, config)
}

func (s Sizes) limits(info kernels.Info, t tier, leastRank int) engine.Limits {
	stepTokens := 1 << 20
	if info.Kind == "cpu" {
		stepTokens = 1 << 16
	}
	trainers := cmp.Or(s.Trainers, t.trainers)
	return engine.Limits{
		Context:    s.Context,
		Rank:       cmp.Or(s.Rank, max(t.rank, leastRank)),
		Head:       true,
		Trainers:   trainers,
		Snapshots:  trainers + cmp.Or(s.Samplers, t.samplers), // a trainer's passes read one
		StepTokens: max(cmp.Or(s.StepTokens, stepTokens), 0),
	}
}

// divide splits the budget between the engine and the host, where both use the same memory.
func (p *plan) divide(info kernels.Info, budget, weights int, largest *lora.Layout) {
	p.limits.Memory = budget
	if info.Kind == "cpu" {
		trainerAndSampler := largest.AdapterBytes() + largest.SnapshotBytes(kernels.F32)
		p.hostMemory = cmp.Or(p.hostMemory, max((budget-weights)/3, trainerAndSampler))
		p.limits.Memory = max(budget-p.hostMemory, 1) // 0 would mean all that is free
	}
}

func (p plan) check(device kernels.Backend, config model.Config) error {
	_, err := engine.PlanMemory(device, config, p.limits)
	switch {
	case err == nil:
		return nil
	case device.Info().Kind == "cpu":
		return fmt.Errorf("%w\nSee --memory, --quantize, --context and --max-rank; another %s is set aside as --host-memory", err, bytesize.Format(p.hostMemory))
	}
	return fmt.Errorf("%w\nSee --memory, --quantize, --context and --max-rank", err)
}
