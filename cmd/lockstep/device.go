package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/doctor"
	"lockstep/kernels"
)

// device is the value of --device. It is empty if the flag was not given.
type device string

func (d *device) String() string { return string(*d) }
func (d *device) Type() string   { return "auto|cpu|cuda" }

func (d *device) Set(value string) error {
	if value != "auto" && value != "cpu" && value != "cuda" {
		return errors.New("use auto, cpu or cuda")
	}
	*d = device(value)
	return nil
}

func (d *device) addFlag(cmd *cobra.Command) {
	cmd.Flags().Var(d, "device", "where to compute; auto takes a GPU if there is one")
}

// quantization is the value of --quantize. It is empty if the flag was not given.
type quantization string

func (q *quantization) String() string { return string(*q) }
func (q *quantization) Type() string   { return "none|nf4" }

func (q *quantization) Set(value string) error {
	if value != "none" && value != "nf4" {
		return errors.New("use none or nf4")
	}
	*q = quantization(value)
	return nil
}

func (q *quantization) addFlag(cmd *cobra.Command) {
	cmd.Flags().Var(q, "quantize", "nf4 holds the model's frozen weights in 4 bits")
}

// withEngine opens a model for the length of use.
func withEngine(ctx context.Context, name string, o lockstep.Options, use func(*engine.Engine) error) error {
	model, err := lockstep.Open(ctx, name, o)
	if err != nil {
		return err
	}
	err = use(model.Engine)
	return errors.Join(err, model.Close())
}

func openDevice(kind string) (kernels.Backend, error) {
	return lockstep.OpenDevice(lockstep.Options{Device: kind, Log: os.Stderr})
}

func doctorCommand(log *console.Console) *cobra.Command {
	var kind device
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show the devices and the Python that were found, and test every kernel",
		Args:  cobra.NoArgs,
		RunE: stoppable(func(ctx context.Context, _ []string) error {
			return doctor.Run(ctx, openDevice, string(kind), os.Stdout, log)
		}),
	}
	kind.addFlag(cmd)
	return cmd
}
