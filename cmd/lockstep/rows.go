package main

import (
	"bytes"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/infer"
	"lockstep/internal/project"
	"lockstep/model/chat"
)

const rowsHelp = `FILE is JSON Lines, a JSON list, CSV, TSV or Parquet, and standard input by default. A row holds
"tokens", "text", or "messages" with optional "tools".`

// rowFlags are what tokenize, score and generate have in common.
type rowFlags struct {
	model       string
	thinking    bool
	prompt      string
	temperature float64
	device      device
	quantize    quantization
	options     infer.Options
}

// command returns a command that takes [FILE].
func (f *rowFlags) command(use, short string, run func(*cobra.Command, infer.Input) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Long:  short + ".\n\n" + rowsHelp,
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.withInput(cmd, args, func(in infer.Input) error { return run(cmd, in) })
		},
	}
	cmd.Flags().StringVarP(&f.model, "model", "m", "", "a folder or a Hugging Face `name`")
	cmd.Flags().BoolVar(&f.thinking, "thinking", false, "set the chat template's enable_thinking, as in --thinking=false")
	return cmd
}

func (f *rowFlags) withInput(cmd *cobra.Command, args []string, use func(infer.Input) error) error {
	in := infer.Input{Model: f.model, Reader: os.Stdin, Name: "stdin", Downloads: os.Stderr}
	if cmd.Flags().Changed("thinking") {
		in.Thinking = &f.thinking
	}
	switch prompted := cmd.Flags().Changed("prompt"); {
	case f.model == "":
		return usagef("%s needs --model, a folder or a Hugging Face name", cmd.Name())
	case prompted && len(args) > 0:
		return usagef("give --prompt or a file, not both")
	case prompted:
		var row bytes.Buffer
		in.Reader, in.Name = &row, "--prompt"
		if err := console.WriteJSON(&row, map[string][]chat.Message{"messages": {{Role: "user", Content: f.prompt}}}); err != nil {
			return err
		}
	case len(args) > 0 && args[0] != "-":
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		in.Reader, in.Name = file, args[0]
		return errors.Join(use(in), file.Close())
	}
	return use(in)
}

func (f *rowFlags) addComputeFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.options.Adapter, "adapter", "", "a PEFT adapter `folder`")
	cmd.Flags().Float64Var(&f.temperature, "temperature", 1, "divides the logits; 0 is greedy, with the logprobs of 1")
	f.device.addFlag(cmd)
	f.quantize.addFlag(cmd)
}

func (f *rowFlags) compute(cmd *cobra.Command, in infer.Input) error {
	if err := checkTemperature(f.temperature); err != nil {
		return err
	}
	f.options.Temperature = float32(f.temperature)
	ctx := cmd.Context()
	job, err := infer.Prepare(ctx, in, f.options)
	if err != nil {
		return err
	}
	options := lockstep.Options{Device: string(f.device), Quantize: string(f.quantize), Limits: job.Limits(), Log: os.Stderr}
	return withEngine(ctx, f.model, options, func(e *engine.Engine) error { return job.Run(ctx, e, os.Stdout) })
}

func checkTemperature(t float64) error {
	if !project.ValidTemperature(t) {
		return usagef("--temperature must be %s", project.TemperatureRange)
	}
	return nil
}

func tokenizeCommand() *cobra.Command {
	var flags rowFlags
	return flags.command("tokenize --model M [FILE]", "Write the tokens of each row", func(cmd *cobra.Command, in infer.Input) error {
		return infer.Tokenize(cmd.Context(), in, os.Stdout)
	})
}

func scoreCommand() *cobra.Command {
	var flags rowFlags
	cmd := flags.command("score --model M [FILE]", "Write each row's tokens, and the logprob of all but the first", flags.compute)
	flags.addComputeFlags(cmd)
	return cmd
}

func generateCommand() *cobra.Command {
	var g infer.Generation
	flags := rowFlags{options: infer.Options{Generate: &g}}
	cmd := flags.command("generate --model M [FILE]", "Continue each row, or answer --prompt", func(cmd *cobra.Command, in infer.Input) error {
		if g.MaxTokens < 0 || g.TopK < 0 || !(g.TopP > 0 && g.TopP <= 1) {
			return usagef("--max-tokens and --top-k cannot be negative, and --top-p must be above 0 and at most 1")
		}
		return flags.compute(cmd, in)
	})
	flags.addComputeFlags(cmd)
	cmd.Flags().StringVarP(&flags.prompt, "prompt", "p", "", "one user message, in place of FILE")
	cmd.Flags().IntVar(&g.MaxTokens, "max-tokens", 512, "the most new tokens a row; 0 means what the context leaves")
	cmd.Flags().Float32Var(&g.TopP, "top-p", 1, "sample from the likeliest tokens that hold this much probability")
	cmd.Flags().IntVar(&g.TopK, "top-k", 0, "sample from so many of the likeliest tokens; 0 keeps all")
	cmd.Flags().Uint64Var(&g.Seed, "seed", 0, "with a row's number, decides its sample")
	cmd.Flags().BoolVar(&g.JSON, "json", false, `write a line {"text", "tokens", "logprobs", "finish"} a row`)
	return cmd
}
