package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"lockstep/bench"
	"lockstep/internal/console"
	"lockstep/kernels"
)

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench kernels|step|learn",
		Short: "Check and time the kernels, a training step, or a tiny run that must learn",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return usagef("name a benchmark: kernels, step or learn") },
	}
	cmd.AddCommand(benchKernelsCommand(), benchStepCommand(), benchLearnCommand())
	return cmd
}

// benchmark returns the command that runs measure on a device. It prints a partial report too.
func benchmark[Options, Report any](
	use, short string, options *Options, measure func(context.Context, kernels.Backend, Options) (*Report, error),
) *cobra.Command {
	var kind device
	var asJSON bool
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE: stoppable(func(ctx context.Context, _ []string) error {
			backend, err := openDevice(string(kind))
			if err != nil {
				return err
			}
			report, err := measure(ctx, backend, *options)
			if report != nil {
				err = errors.Join(err, printReport(report, asJSON))
			}
			return errors.Join(err, backend.Close())
		}),
	}
	kind.addFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON object")
	return cmd
}

func printReport(report any, asJSON bool) error {
	if asJSON {
		return console.WriteJSON(os.Stdout, report)
	}
	_, err := fmt.Println(strings.TrimRight(fmt.Sprint(report), "\n"))
	return err
}

const deviceDefault = " (default: what suits the device)"

func benchKernelsCommand() *cobra.Command {
	var o bench.KernelOptions
	cmd := benchmark("kernels", "Check and time single kernels at the shapes of real models", &o, bench.Kernels)
	cmd.Flags().StringSliceVarP(&o.Models, "model", "m", nil, "shapes, from "+strings.Join(bench.Shapes(), ", "))
	cmd.Flags().IntSliceVar(&o.Rows, "rows", nil, "tokens in a batch"+deviceDefault)
	cmd.Flags().IntVar(&o.Rank, "rank", 0, "of the adapter"+deviceDefault)
	cmd.Flags().DurationVar(&o.Duration, "duration", 0, "of each measurement"+deviceDefault)
	return cmd
}

func benchStepCommand() *cobra.Command {
	o := bench.StepOptions{Log: os.Stderr}
	cmd := benchmark("step", "Time whole GRPO steps on random prompts", &o, bench.Step)
	cmd.Flags().StringVarP(&o.Model, "model", "m", "",
		"a folder, a Hugging Face name, or a shape with random weights: "+strings.Join(bench.Shapes(), ", "))
	cmd.Flags().IntVar(&o.Steps, "steps", 0, "to time"+deviceDefault)
	cmd.Flags().IntVar(&o.Groups, "groups", 0, "prompts a step"+deviceDefault)
	cmd.Flags().IntVar(&o.Samples, "samples", 0, "completions a prompt"+deviceDefault)
	cmd.Flags().IntVar(&o.PromptTokens, "prompt-tokens", 0, "in each prompt"+deviceDefault)
	cmd.Flags().IntVar(&o.NewTokens, "new-tokens", 0, "in each completion"+deviceDefault)
	cmd.Flags().IntVar(&o.Rank, "rank", 0, "of the adapter"+deviceDefault)
	return cmd
}

func benchLearnCommand() *cobra.Command {
	var o bench.LearnOptions
	cmd := benchmark("learn", "Train a tiny model by GRPO, and fail unless its reward rises", &o, bench.Learn)
	cmd.Flags().IntVar(&o.Steps, "steps", 0, "to train for (default: the standard run's)")
	cmd.Flags().Uint64Var(&o.Seed, "seed", 0, "of the model, the adapter and the samples")
	return cmd
}
