package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"lockstep"
	"lockstep/internal/bench"
	"lockstep/internal/console"
	"lockstep/internal/jsonfile"
	"lockstep/internal/project"
	"lockstep/kernels"
)

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench kernels|step|decode|learn",
		Short: "Check and time the kernels, a training step, decoding, or a tiny run that must learn",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("name a benchmark: kernels, step, decode or learn")
		},
	}
	cmd.AddCommand(benchKernelsCommand(), benchStepCommand(), benchDecodeCommand(), benchLearnCommand())
	return cmd
}

// benchFlags are those of every benchmark.
type benchFlags struct {
	device        device
	threads       int
	asJSON        bool
	save, compare string
}

// benchmark returns the command that runs measure on a device. It prints a partial report too.
func benchmark[Options, Result any, Report interface {
	*Result
	bench.Report
}](name, short string, options *Options, measure func(context.Context, kernels.Backend, Options) (Report, error)) *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs}
	cmd.RunE = stoppable(func(ctx context.Context, _ []string) error {
		saved, err := f.prepare(cmd)
		if err != nil {
			return err
		}
		backend, err := lockstep.OpenDevice(lockstep.Options{Device: string(f.device), Threads: f.threads, Log: os.Stderr})
		if err != nil {
			return err
		}
		report, err := measure(ctx, backend, *options)
		if report != nil {
			if saved != nil {
				saved.Compare(report)
			}
			err = errors.Join(err, printReport(report, f.asJSON))
		}
		if err == nil && f.save != "" {
			err = saveReport(f.save, report)
		}
		return errors.Join(err, backend.Close())
	})
	f.device.addFlag(cmd)
	cmd.Flags().IntVar(&f.threads, "threads", 0, "on the CPU (default: every core)")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "write one JSON object")
	cmd.Flags().StringVar(&f.save, "save", "", "also write the JSON to this `file`, if the run succeeds")
	cmd.Flags().StringVar(&f.compare, "compare", "", "a `file` from --save or --json to compare the times with")
	return cmd
}

// prepare finds mistakes in the flags before minutes go into measuring. Without --compare it returns nil.
func (f *benchFlags) prepare(cmd *cobra.Command) (*bench.Saved, error) {
	if f.threads < 0 {
		return nil, usagef("--threads cannot be negative")
	}
	if f.save != "" {
		if _, err := os.Stat(filepath.Dir(f.save)); err != nil {
			return nil, fmt.Errorf("--save needs a folder that exists: %w", err)
		}
	}
	if f.compare == "" {
		return nil, nil
	}
	var kind string
	if flag := cmd.Flags().Lookup("kind"); flag != nil {
		kind = flag.Value.String()
	}
	return bench.ReadSaved(f.compare, cmd.Name(), kind)
}

func printReport(report any, asJSON bool) error {
	if asJSON {
		return console.WriteJSON(os.Stdout, report)
	}
	_, err := fmt.Println(strings.TrimRight(fmt.Sprint(report), "\n"))
	return err
}

func saveReport(path string, report bench.Report) error {
	text, err := jsonfile.Encode(report)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}

// byteSize is the value of --memory.
type byteSize int

func (b *byteSize) String() string { return fmt.Sprint(int(*b)) }
func (b *byteSize) Type() string   { return "size" }

func (b *byteSize) Set(text string) error {
	size, ok := project.ParseSize(text)
	if !ok {
		return errors.New("use a size with its unit, like 3.5GiB or 800MiB")
	}
	*b = byteSize(size)
	return nil
}

// benchFormat is the value of --quantize.
type benchFormat string

func (f *benchFormat) String() string { return string(*f) }
func (f *benchFormat) Type() string   { return "format" }

func (f *benchFormat) Set(text string) error {
	if text != "nf4" && text != "none" {
		return errors.New("use nf4 or none")
	}
	*f = benchFormat(text)
	return nil
}

func (f *benchFormat) addFlag(cmd *cobra.Command) {
	cmd.Flags().Var(f, "quantize", "nf4 packs the layers' weights in 4 bits (default: none)")
}

func addModelFlags(cmd *cobra.Command, model, quantize *string, memory *int) {
	(*benchFormat)(quantize).addFlag(cmd)
	cmd.Flags().StringVarP(model, "model", "m", "",
		"a folder, a Hugging Face name, or a shape with random weights: "+strings.Join(bench.Shapes(), ", "))
	cmd.Flags().Var((*byteSize)(memory), "memory", "the engine's ceiling, like 3.5GiB (default: nine tenths of what is free)")
}

const deviceDefault = " (default: what suits the device)"

func benchKernelsCommand() *cobra.Command {
	var o bench.KernelOptions
	cmd := benchmark("kernels", "Check and time single kernels at the shapes of real models", &o, bench.Kernels)
	cmd.Flags().StringSliceVarP(&o.Models, "model", "m", nil, "shapes, from "+strings.Join(bench.Shapes(), ", ")+" (default: the dense Qwen3 ones)")
	(*benchFormat)(&o.Quantize).addFlag(cmd)
	cmd.Flags().StringSliceVar(&o.Ops, "op", nil, "from "+strings.Join(bench.Ops(), ", ")+" (default: all)")
	cmd.Flags().IntSliceVar(&o.Rows, "rows", nil, "tokens in a batch"+deviceDefault)
	cmd.Flags().IntVar(&o.Rank, "rank", 0, "of the adapter (default 32)")
	cmd.Flags().DurationVar(&o.Duration, "duration", 0, "of each measurement (default 100ms)")
	return cmd
}

func benchStepCommand() *cobra.Command {
	o := bench.StepOptions{Log: os.Stderr}
	cmd := benchmark("step", "Time whole GRPO or SFT steps on random tokens", &o, bench.Step)
	addModelFlags(cmd, &o.Model, &o.Quantize, &o.Memory)
	cmd.Flags().StringVar(&o.Kind, "kind", "grpo", "grpo or sft")
	cmd.Flags().IntVar(&o.Steps, "steps", 0, "to time (default 3)")
	cmd.Flags().IntVar(&o.Rank, "rank", 0, "of the adapter (default 32)")
	cmd.Flags().IntVar(&o.Groups, "groups", 0, "GRPO: prompts a step"+deviceDefault)
	cmd.Flags().IntVar(&o.Samples, "samples", 0, "GRPO: completions a prompt (default 8)")
	cmd.Flags().IntVar(&o.PromptTokens, "prompt-tokens", 0, "GRPO: in each prompt"+deviceDefault)
	cmd.Flags().IntVar(&o.NewTokens, "new-tokens", 0, "GRPO: in each completion"+deviceDefault)
	cmd.Flags().BoolVar(&o.NoReuse, "no-reuse", false, "GRPO: compute the forward pass again in training, and check every token")
	cmd.Flags().IntVar(&o.Sequences, "sequences", 0, "SFT: sequences a step"+deviceDefault)
	cmd.Flags().IntVar(&o.Length, "length", 0, "SFT: tokens in each sequence"+deviceDefault)
	return cmd
}

func benchDecodeCommand() *cobra.Command {
	o := bench.DecodeOptions{Log: os.Stderr}
	cmd := benchmark("decode", "Time batched decoding, without the prefill", &o, bench.Decode)
	addModelFlags(cmd, &o.Model, &o.Quantize, &o.Memory)
	cmd.Flags().IntSliceVar(&o.Batches, "batch", nil, "sequences at once"+deviceDefault)
	cmd.Flags().IntVar(&o.PromptTokens, "prompt-tokens", 0, "in each prompt"+deviceDefault)
	cmd.Flags().IntVar(&o.NewTokens, "new-tokens", 0, "in each completion"+deviceDefault)
	cmd.Flags().IntVar(&o.Rank, "rank", 0, "of the adapter (default: no adapter)")
	return cmd
}

func benchLearnCommand() *cobra.Command {
	var o bench.LearnOptions
	cmd := benchmark("learn", "Train a tiny model by GRPO, and fail unless its reward rises", &o, bench.Learn)
	cmd.Flags().IntVar(&o.Steps, "steps", 0, "to train for (default: the standard run's)")
	cmd.Flags().Uint64Var(&o.Seed, "seed", 0, "of the model, the adapter and the samples")
	return cmd
}
