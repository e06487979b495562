package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/internal/bytesize"
	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// Limits describes the job that memory is planned for. Zero values choose defaults.
type Limits struct {
	// Memory is a ceiling in bytes on the device's memory, and on the CPU on all that is resident.
	// The default is nine tenths of what is free.
	Memory int
	// Context is the longest sequence, prompt included. The default is the model's, halved until it fits.
	Context int
	// Sequences is the most completions that are sampled at once; others wait. It is capped by what
	// suits the device.
	Sequences int
	// StepTokens is the most tokens in a training step, counting each prompt once. It is what the sampler
	// plans to record, for requests with Train; with 0 it records nothing.
	StepTokens int
	Rank       int // of the largest adapter; the default is 32
	// Targets are those of the adapters, as in lora.Config. The default is all, which for a mixture takes much room.
	Targets   []string
	Head      bool // plans for adapters that change the output head, lora.Head
	Inference bool // plans for no trainer
	Trainers  int  // that are alive at once; the default is 1
	Snapshots int  // that are alive at once; the default is 3, or 1 for inference
	// Packing is that of an earlier plan, whose gradients this engine must repeat. By default it follows the memory.
	Packing Packing
}

// MemoryPlan says how an engine divides its memory, and which limits follow from that.
type MemoryPlan struct {
	Device kernels.Info

	// Bytes.
	Budget    int // that the plan may use
	Weights   int
	Adapters  int // weights, gradient, optimizer state and snapshots
	Overhead  int // index arrays and kernel scratch; on the CPU, the rest of the process too
	Workspace int // K/V pages while sampling, activations while training; logits in both

	Context    int
	Sequences  int
	Rank       int
	Head       bool
	Trainers   int
	StepTokens int
	Pages      int // of kernels.PageSize positions, for sampling
	Packing

	fixedPacking bool
	tuning
}

// tuning holds the sizes that keep a kind of device busy.
type tuning struct {
	sequences   int
	packing     Packing // without MaxRows, which follows the context
	prefillRows int
	graphs      bool // decode in padded batches, each one graph launch
	reserve     int  // bytes outside the engine's buffers: the Go heap, or graphs and allocation slack
}

func tuningFor(device kernels.Info) tuning {
	if device.Kind == "cpu" {
		return tuning{sequences: 128, packing: Packing{BatchRows: 1024, LogitRows: 256}, prefillRows: 512, reserve: 256 << 20}
	}
	return tuning{sequences: 512, packing: Packing{BatchRows: 16384, LogitRows: 1024}, prefillRows: 4096, graphs: true, reserve: 320 << 20}
}

const (
	defaultRank = 32
	// minBatchRows is where a smaller micro-batch starts to cost more than recomputing layers.
	minBatchRows = 256
	// maxBatchSequences bounds the distinct sequences in a micro-batch, and with them its scratch pages.
	maxBatchSequences = 512
	// maxTapeRows is more than any device holds, and keeps sizes far from overflow.
	maxTapeRows = 1 << 24
	// maxBatchCopies bounds the page copies in a batch.
	maxBatchCopies = 4096
	// maxBatchAdapters bounds the snapshots that are sampled from at once.
	maxBatchAdapters = 16
)

// PlanMemory divides the device's memory for a job, or returns a [MemoryError] that says what would fit.
func PlanMemory(device kernels.Backend, config model.Config, l Limits) (MemoryPlan, error) {
	if min(l.Memory, l.Context, l.Sequences, l.Rank, l.Trainers, l.Snapshots, l.StepTokens) < 0 {
		return MemoryPlan{}, errors.New("the engine's limits cannot be negative")
	}
	if l.Context > config.MaxPositions {
		return MemoryPlan{}, fmt.Errorf("a context of %d tokens is more than the model's %d", l.Context, config.MaxPositions)
	}
	budget := device.Info().Free / 10 * 9
	if l.Memory > 0 {
		budget = min(l.Memory, device.Info().Free)
	}
	for context := cmp.Or(l.Context, config.MaxPositions); ; context /= 2 {
		p, err := largestPlan(device.Info(), config, l, context)
		if err != nil {
			return MemoryPlan{}, err
		}
		if p.fit(device, config, budget) {
			return p, nil
		}
		if l.Context > 0 || context/2 < minBatchRows {
			return MemoryPlan{}, p.refusal(device, config, l)
		}
	}
}

// fit sizes p for the budget. If it cannot, it leaves p at its smallest and returns false.
func (p *MemoryPlan) fit(device kernels.Backend, config model.Config, budget int) bool {
	p.Budget = budget
	p.Weights = transformer.Bytes(device, config, p.Context)
	for {
		p.Overhead = p.reserve + device.PlanBytes(p.planLimits(config))
		if p.Head {
			p.Overhead += device.PlanBytes(p.headLimits(config))
		}
		p.Workspace = p.leastWorkspace(config)
		if spare := budget - p.Total(); spare >= 0 {
			p.grow(config, p.Workspace+spare)
			return true
		}
		if !p.shrink() {
			return false
		}
	}
}

// largestPlan returns the limits that the job would get with plenty of memory.
func largestPlan(device kernels.Info, config model.Config, l Limits, context int) (MemoryPlan, error) {
	p := MemoryPlan{Device: device, Context: context, Head: l.Head, tuning: tuningFor(device)}
	p.Sequences = min(cmp.Or(l.Sequences, p.sequences), p.sequences)
	p.Packing = p.packing
	p.MaxRows = max(4*p.BatchRows, p.Context)
	if l.Packing != (Packing{}) {
		if err := p.usePacking(l.Packing); err != nil {
			return MemoryPlan{}, err
		}
	}

	largest := lora.Config{Rank: cmp.Or(l.Rank, defaultRank), Alpha: 1, Targets: l.Targets}
	switch {
	case l.Head && len(l.Targets) == 0:
		largest.Targets = lora.AllTargets(config.Sites())
	case l.Head:
		largest.Targets = append(slices.Clone(l.Targets), lora.Head)
	}
	layout, err := lora.NewLayout(config.Sites(), largest)
	if err != nil {
		return MemoryPlan{}, err
	}
	p.Rank = layout.Rank
	snapshots := cmp.Or(l.Snapshots, 1)
	if !l.Inference {
		p.Trainers = cmp.Or(l.Trainers, 1)
		p.StepTokens = min(l.StepTokens, maxTapeRows)
		snapshots = cmp.Or(l.Snapshots, 3)
	}
	p.Adapters = p.Trainers*layout.AdapterBytes() + snapshots*layout.SnapshotBytes(device.DType)
	if device.Kind == "cpu" {
		p.reserve += 3 * layout.Size * kernels.F32.Size() // host copies, while loading and saving
	}
	return p, nil
}

// shrink gives up some speed for memory. It reports whether it could.
func (p *MemoryPlan) shrink() bool {
	switch {
	case p.fixedPacking:
		return false
	case p.MaxRows > max(p.Context, minBatchRows):
		p.MaxRows = max(p.MaxRows/2, p.Context, minBatchRows)
	case p.LogitRows > 32:
		p.halveChunks()
	default:
		return false
	}
	p.BatchRows = min(p.BatchRows, p.MaxRows)
	return true
}

// leastWorkspace returns the bytes that sampling one whole context takes, or the largest micro-batch
// with every layer recomputed.
func (p *MemoryPlan) leastWorkspace(config model.Config) int {
	// One more page than the context, for a branch to copy its last page into.
	sampling := p.samplingBytes(config, kernels.PagesFor(p.Context)+1)
	return max(sampling, p.passBytes(config, capacityFor(p.MaxRows), p.leastKeptLayers()))
}

// leastKeptLayers is 1 if there is a backward pass, which needs the layer that it is at.
func (p *MemoryPlan) leastKeptLayers() int { return min(p.Trainers, 1) }

// grow spends up to room bytes on the workspace: on pages, and on layers that need no recomputing.
func (p *MemoryPlan) grow(config model.Config, room int) {
	keptLayers := p.leastKeptLayers() * config.Layers
	// A step that the sampler recorded has its layers on the tape, however large its micro-batches.
	for p.StepTokens == 0 && !p.fixedPacking && p.BatchRows/2 >= minBatchRows && p.passBytes(config, capacityFor(p.BatchRows), keptLayers) > room {
		p.BatchRows /= 2
	}
	pageBytes := p.samplingBytes(config, 1) - p.samplingBytes(config, 0)
	p.Pages = min(p.Sequences*(kernels.PagesFor(p.Context)+1), (room-p.samplingBytes(config, 0))/pageBytes)
	allKept := p.passBytes(config, capacityFor(p.MaxRows), keptLayers)
	sampling := p.samplingBytes(config, p.Pages)
	tape := tapeBytes(config, transformer.Pass{DType: p.Device.DType, Rows: p.StepTokens, Rank: p.Rank, KeptLayers: config.Layers})
	p.Workspace = min(room, max(allKept, sampling, tape+max(sampling, p.passBytes(config, capacityFor(p.BatchRows), p.leastKeptLayers()))))
}

func (p *MemoryPlan) samplingBytes(config model.Config, pages int) int {
	var arena kernels.Arena
	newSamplerBuffers(&arena, config, p, pages)
	return arena.Used()
}

func (p *MemoryPlan) passBytes(config model.Config, size capacity, keptLayers int) int {
	var arena kernels.Arena
	newPassBuffers(&arena, config, p, size, transformer.Pass{Rank: p.Rank, KeptLayers: keptLayers})
	return arena.Used()
}

func (p *MemoryPlan) planLimits(config model.Config) kernels.Limits {
	return kernels.Limits{
		Heads:    config.Heads,
		Width:    transformer.Widest(config),
		Mixture:  config.Mixture,
		Context:  p.Context,
		Rows:     max(p.MaxRows, p.prefillRows, p.decodeRows(p.Sequences)),
		Segments: 2 * maxBatchSequences,
		Copies:   maxBatchCopies,
		Adapters: maxBatchAdapters,
		Rank:     p.Rank,

		ForwardOnly: p.Trainers == 0,
	}
}

func (p *MemoryPlan) headLimits(config model.Config) kernels.Limits {
	return transformer.HeadLimits(config, max(p.LogitRows, p.decodeRows(p.Sequences)), maxBatchAdapters, p.Rank)
}

// headRank returns the largest rank of an adapter on the head.
func (p *MemoryPlan) headRank() int {
	if !p.Head {
		return 0
	}
	return p.Rank
}

// Total returns the most memory that the engine will use, in bytes.
func (p MemoryPlan) Total() int { return p.Weights + p.Adapters + p.Overhead + p.Workspace }

func (p MemoryPlan) refusal(device kernels.Backend, config model.Config, l Limits) error {
	if p.fixedPacking {
		return fmt.Errorf("to sum its gradients as before, in micro-batches of up to %d tokens, this job needs at least %s of "+
			"memory on %s, but may use %s: allow more memory", p.MaxRows, bytesize.Format(p.Total()), p.Device.Name, bytesize.Format(p.Budget))
	}
	return &MemoryError{Least: p, Remedies: remedySearch{device, config, l, p}.remedies()}
}

// String returns the plan as a small table.
func (p MemoryPlan) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "memory plan for %s (%s): at most %s\n", p.Device.Name, p.Device.Detail, bytesize.Format(p.Total()))
	fmt.Fprintf(&text, "  weights    %10s\n", bytesize.Format(p.Weights))
	fmt.Fprintf(&text, "  adapters   %10s  up to rank %d\n", bytesize.Format(p.Adapters), p.Rank)
	sequences := fmt.Sprintf("%d sequences at once", p.Sequences)
	if p.Sequences == 1 {
		sequences = "one sequence at a time"
	}
	fmt.Fprintf(&text, "  workspace  %10s  context %d, %s, %d pages, micro-batches of %d tokens\n",
		bytesize.Format(p.Workspace), p.Context, sequences, p.Pages, p.BatchRows)
	fmt.Fprintf(&text, "  overhead   %10s", bytesize.Format(p.Overhead))
	return text.String()
}
