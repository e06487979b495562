package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"lockstep/engine"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// DecodeOptions describes the batches to time. Zero values choose defaults that suit the device.
type DecodeOptions struct {
	Model        string // as in StepOptions
	Quantize     string // the same
	Batches      []int  // sequences that are decoded at once
	PromptTokens int
	NewTokens    int
	Rank         int       // 0 decodes without an adapter
	Memory       int       // a ceiling in bytes
	Log          io.Writer // for download progress and notices; nil discards them
}

// DecodeReport is the result of Decode.
type DecodeReport struct {
	Header
	Model        string        `json:"model"`
	Quantize     string        `json:"quantize,omitempty"`
	PromptTokens int           `json:"prompt_tokens"`
	NewTokens    int           `json:"new_tokens"`
	Rank         int           `json:"rank"`
	Peaks        Peaks         `json:"peaks"`
	Batches      []DecodeBatch `json:"batches"`
}

// DecodeBatch is the speed at one batch size.
type DecodeBatch struct {
	Batch           int     `json:"batch"`
	Steps           int     `json:"steps"`   // that were timed
	Seconds         float64 `json:"seconds"` // of one step: the mean, with the host's work
	TokensPerSecond float64 `json:"tokens_per_s"`
	GBPS            float64 `json:"gb_per_s"` // of the weights, the adapter, the keys and the values
	ReadShare       float64 `json:"read_share"`
	CopyShare       float64 `json:"copy_share"`
}

// Decode times the engine's sampling of distinct prompts, without their prefill. It checks the
// logprobs of one sequence in each batch. The report is nil if the model did not load.
func Decode(ctx context.Context, device kernels.Backend, o DecodeOptions) (*DecodeReport, error) {
	o = o.withDefaults(device)
	switch {
	case min(o.PromptTokens, o.NewTokens, o.Rank, o.Memory) < 0:
		return nil, errNegative
	case slices.Min(o.Batches) < 1:
		return nil, fmt.Errorf("a batch needs at least one sequence, not %v", o.Batches)
	case o.NewTokens < 2:
		return nil, errors.New("decoding needs at least 2 new tokens, because the first comes with the prefill")
	}
	d := &decoding{DecodeOptions: o, clock: &stepClock{Backend: device}, rng: rand.New(rand.NewPCG(1, 2))}
	r := &DecodeReport{
		Header: newHeader("decode", device), Model: o.Model, Quantize: o.Quantize,
		PromptTokens: o.PromptTokens, NewTokens: o.NewTokens, Rank: o.Rank,
	}
	err := withModel(ctx, o.Model, o.Quantize, o.Log, func(c model.Config, weights model.Source) (err error) {
		if r.Peaks, err = peaksOf(ctx, device); err != nil {
			return err
		}
		d.engine, err = engine.New(d.clock, c, weights, engine.Limits{
			Memory: o.Memory, Context: o.PromptTokens + o.NewTokens, Sequences: slices.Max(o.Batches), Rank: o.Rank, Inference: true,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	defer d.engine.Close()
	if err := errors.Join(d.checkRoom(), d.addAdapter(ctx)); err != nil {
		return nil, err
	}
	for _, size := range o.Batches {
		b, err := d.measure(ctx, size)
		if err != nil {
			return r, fmt.Errorf("batch %d: %w", size, err)
		}
		b.ReadShare, b.CopyShare = b.GBPS/r.Peaks.ReadGBPS, b.GBPS/r.Peaks.CopyGBPS
		r.Batches = append(r.Batches, b)
	}
	return r, nil
}

func (o DecodeOptions) withDefaults(device kernels.Backend) DecodeOptions {
	o.Model = cmp.Or(o.Model, defaultModel(device))
	if len(o.Batches) == 0 {
		o.Batches = byDevice(device, []int{1, 8, 32}, []int{1, 2, 4, 8, 16, 32})
	}
	o.PromptTokens = cmp.Or(o.PromptTokens, byDevice(device, 128, 256))
	o.NewTokens = cmp.Or(o.NewTokens, byDevice(device, 32, 128))
	return o
}

func peaksOf(ctx context.Context, device kernels.Backend) (Peaks, error) {
	s := newSession(ctx, device, defaultDuration)
	defer s.freeFrom(0)
	peaks := s.measurePeaks()
	return peaks, s.err
}

// stepClock notes when each decode step ends, which is when the engine downloads its tokens.
type stepClock struct {
	kernels.Backend
	ends []time.Time
	hold func() // runs once, before the next step ends
}

func (c *stepClock) Download(dst []byte, src kernels.Buffer) error {
	if c.hold != nil {
		c.hold()
		c.hold = nil
	}
	err := c.Backend.Download(dst, src)
	c.ends = append(c.ends, time.Now())
	return err
}

type decoding struct {
	DecodeOptions
	clock    *stepClock
	engine   *engine.Engine
	snapshot *lora.Snapshot
	rng      *rand.Rand
}

// checkRoom refuses a batch that the engine would decode in parts.
func (d *decoding) checkRoom() error {
	plan, largest := d.engine.Memory(), slices.Max(d.Batches)
	if room := min(plan.Sequences, plan.Pages/(kernels.PagesFor(plan.Context)+1)); room < largest {
		return fmt.Errorf("the engine can decode only %d such sequences at once, not %d: use a smaller batch or more memory", room, largest)
	}
	return nil
}

func (d *decoding) addAdapter(ctx context.Context) error {
	if d.Rank == 0 {
		return nil
	}
	adapter, err := lora.New(d.engine.Sites(), lora.Config{Rank: d.Rank, Alpha: float64(d.Rank)})
	if err != nil {
		return err
	}
	d.snapshot, err = d.engine.NewSnapshot(ctx, adapter)
	return err
}

func (d *decoding) measure(ctx context.Context, size int) (DecodeBatch, error) {
	first, err := d.sample(ctx, size)
	if err != nil {
		return DecodeBatch{}, err
	}
	// Sequences that started late end late, so the batch is full from the last one's first step, which
	// holds its prefill, to the first one's last step.
	ends := d.clock.ends
	late := len(ends) - d.NewTokens
	steps := d.NewTokens - 1 - late
	if late < 0 || steps < 1 {
		return DecodeBatch{}, errors.New("the sequences never ran together: ask for more new tokens")
	}
	seconds := ends[d.NewTokens-1].Sub(ends[late]).Seconds() / float64(steps)
	scored, err := d.engine.Score(ctx, d.snapshot, dataOf([]episode{first}))
	if err != nil {
		return DecodeBatch{}, err
	}
	return DecodeBatch{
		Batch: size, Steps: steps, Seconds: seconds, TokensPerSecond: float64(size) / seconds,
		GBPS: d.stepBytes(size) / seconds / 1e9,
	}, checkAgreement([]episode{first}, scored)
}

// sample decodes one batch, and returns its first sequence.
func (d *decoding) sample(ctx context.Context, size int) (episode, error) {
	var started, ended sync.WaitGroup
	started.Add(size)
	d.clock.ends = nil
	d.clock.hold = func() {
		// This lets the other calls reach the engine, so that they all join its second step.
		started.Wait()
		time.Sleep(20 * time.Millisecond)
	}
	episodes, failures := make([]episode, size), make([]error, size)
	vocab := d.engine.Config().Vocab
	for i := range episodes {
		prompt := randomTokens(d.rng, d.PromptTokens, vocab)
		prompt[0] = int32(i % vocab) // so that no two share a page
		ended.Go(func() {
			started.Done()
			completions, err := d.engine.Sample(ctx, d.snapshot, engine.Request{Prompt: prompt, MaxTokens: d.NewTokens, Temperature: 1, Seed: uint64(i)})
			if failures[i] = err; err == nil {
				episodes[i] = episode{prompt: prompt, Completion: completions[0]}
			}
		})
	}
	ended.Wait()
	return episodes[0], cmp.Or(failures...)
}

// stepBytes returns what a step must read when its sequences are half done.
func (d *decoding) stepBytes(size int) float64 {
	return traffic{
		Config: d.engine.Config(), dtype: d.clock.Info().DType, rank: kernels.RoundUp(d.Rank, kernels.RankAlign),
		batch: size, positions: d.PromptTokens + d.NewTokens/2,
	}.bytes()
}

func (r *DecodeReport) workload() string {
	adapter := "no adapter"
	if r.Rank > 0 {
		adapter = fmt.Sprint("rank ", r.Rank)
	}
	return fmt.Sprintf("%s, %s, %d new tokens after prompts of %d", quantized(r.Model, r.Quantize), adapter, r.NewTokens, r.PromptTokens)
}

func (r *DecodeReport) figures() (figures []figure) {
	for _, b := range r.Batches {
		figures = append(figures, figure{fmt.Sprint("batch ", b.Batch), b.Seconds})
	}
	return figures
}

func (r *DecodeReport) String() string {
	lines := []string{"batch\tms a step\ttokens/s\tGB/s\tof read peak\tof copy peak"}
	for _, b := range r.Batches {
		lines = append(lines, fmt.Sprintf("%d\t%.3f\t%.1f\t%.1f\t%.0f%%\t%.0f%%",
			b.Batch, b.Seconds*1e3, b.TokensPerSecond, b.GBPS, 100*b.ReadShare, 100*b.CopyShare))
	}
	return fmt.Sprintf("decode of %s\non %v\n%v\n%s%v", r.workload(), r.Device, r.Peaks, table(lines), r.Comparison)
}
