package main

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"lockstep/internal/access"
	"lockstep/internal/console"
	"lockstep/internal/project"
	"lockstep/internal/serve"
	"lockstep/kernels"
)

// size is the value of a flag in bytes. It is 0 if the flag was not given.
type size int

func (s *size) String() string { return strconv.Itoa(int(*s)) }
func (s *size) Type() string   { return "size" }

func (s *size) Set(value string) error {
	bytes, ok := project.ParseSize(value)
	if !ok {
		return errors.New("give a size with its unit, like 3.5GiB or 800MiB")
	}
	*s = size(bytes)
	return nil
}

type serveFlags struct {
	options  serve.Options
	device   device
	adapters []string
	access   accessFlags
}

func serveCommand(log *console.Console) *cobra.Command {
	f := serveFlags{options: serve.Options{Out: os.Stdout, Log: log}}
	cmd := &cobra.Command{
		Use:   "serve --model M",
		Short: "Serve the Tinker and OpenAI APIs",
		Long: "Serve the Tinker and OpenAI APIs.\n\nOn loopback any key is accepted, unless --keys or " + access.KeysVariable +
			" lists some. Any other address needs keys.",
		Args: cobra.NoArgs,
	}
	cmd.RunE = stoppable(func(ctx context.Context, _ []string) error { return f.run(ctx, cmd) })
	flags := cmd.Flags()
	flags.StringVarP(&f.options.Model, "model", "m", "", "a folder or a Hugging Face `name`, which is also what clients call it")
	flags.StringArrayVar(&f.adapters, "adapter", nil, "`NAME=DIR`: offer a PEFT folder as an OpenAI model; may be repeated")
	flags.StringVar(&f.options.State, "state", "", "the `folder` for saved weights and runs; by default one for each model in ~/.local/state/lockstep")
	flags.DurationVar(&f.options.SessionTimeout, "session-timeout", 5*time.Minute, "the silence after which a client's unsaved adapters are freed")
	f.access.addFlags(cmd, "127.0.0.1:8000")
	f.addSizeFlags(cmd)
	return cmd
}

func (f *serveFlags) addSizeFlags(cmd *cobra.Command) {
	flags, s := cmd.Flags(), &f.options.Sizes
	f.device.addFlag(cmd)
	(*quantization)(&f.options.Quantize).addFlag(cmd)
	flags.Var((*size)(&s.Memory), "memory", "a ceiling on the device's memory, like 20GiB")
	flags.Var((*size)(&s.HostMemory), "host-memory", "memory for the adapters that are not on the device")
	flags.IntVar(&s.Context, "context", 0, "the longest sequence in tokens; by default the model's, halved until it fits")
	flags.IntVar(&s.Rank, "max-rank", 0, "the largest LoRA rank; by default 32, 64 or 128, as memory allows")
	flags.IntVar(&s.Trainers, "trainers", 0, "adapters of that rank in training on the device at once; more take turns")
	flags.IntVar(&s.Samplers, "samplers", 0, "adapters of that rank that are sampled from at once; more take turns")
	flags.IntVar(&s.StepTokens, "step-tokens", 0, "the most sampled tokens whose forward pass is kept for training; 0 keeps none")
}

func (f *serveFlags) run(ctx context.Context, cmd *cobra.Command) (err error) {
	if f.access.newKey {
		return printNewKey()
	}
	o := f.options
	if o.Model == "" {
		return usagef("serve needs --model, a folder or a Hugging Face name")
	}
	if s := o.Sizes; min(s.Context, s.Rank, s.Trainers, s.Samplers, s.StepTokens) < 0 || max(s.Trainers, s.Samplers) > serve.MaxAdapters {
		return usagef("--context, --max-rank and --step-tokens cannot be negative, and --trainers and --samplers go from 1 to %d", serve.MaxAdapters)
	}
	if o.SessionTimeout < time.Second {
		return usagef("--session-timeout must be at least 1s; clients send a heartbeat every 10s")
	}
	if cmd.Flags().Changed("step-tokens") && o.Sizes.StepTokens == 0 {
		o.Sizes.StepTokens = -1
	}
	if o.Adapters, err = parseAdapters(f.adapters, o.Model); err != nil {
		return err
	}
	if o.Access, err = f.access.read(cmd); err != nil {
		return err
	}
	o.OpenDevice = func() (kernels.Backend, error) { return openDevice(string(f.device)) }
	return serve.Run(ctx, o)
}

// parseAdapters reads NAME=DIR. A folder alone goes by its path as given, like the model.
func parseAdapters(values []string, model string) ([]serve.Adapter, error) {
	var adapters []serve.Adapter
	taken := map[string]bool{model: true}
	for _, value := range values {
		name, dir, named := strings.Cut(value, "=")
		if !named {
			dir = value
		}
		switch {
		case name == "" || dir == "" || strings.HasPrefix(name, "tinker://"):
			return nil, usagef("--adapter takes NAME=DIR, where DIR is a PEFT folder, and not %q", value)
		case taken[name]:
			return nil, usagef("--adapter: %q names two models: give each its own name", name)
		}
		taken[name] = true
		adapters = append(adapters, serve.Adapter{Name: name, Dir: dir})
	}
	return adapters, nil
}
