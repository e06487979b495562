package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
)

const requiredGain = 1.7

func main() {
	var b benchmark
	flag.StringVar(&b.program, "lockstep", "", "the `program` to measure (default: build this checkout's)")
	flag.StringVar(&b.launcher, "mpirun", "mpirun", "the launcher's `command`, with any flags but -n")
	flag.StringVar(&b.model, "model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a folder or a Hugging Face `name`")
	flag.IntVar(&b.steps, "steps", 3, "of each run; the first is not timed")
	flag.IntVar(&b.groups, "groups", 16, "of a step, whatever the number of ranks")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := b.inTemporaryFolder(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "scaling:", err)
		os.Exit(1)
	}
}

func (b benchmark) inTemporaryFolder(ctx context.Context) (err error) {
	if b.steps < 2 || b.groups < 1 {
		return errors.New("-steps must be at least 2, and -groups at least 1")
	}
	if b.dir, err = os.MkdirTemp("", "lockstep-scaling-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if b.program == "" {
		b.program = filepath.Join(b.dir, "lockstep")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", b.program, "lockstep/cmd/lockstep").CombinedOutput(); err != nil {
			return fmt.Errorf("go build: %w\n%s", err, out)
		}
	}
	if err := b.writeProject(); err != nil {
		return err
	}
	return b.compare(ctx)
}

func (b benchmark) compare(ctx context.Context) error {
	var rates []float64
	fmt.Println("ranks  tokens  seconds  sampling  tokens/s  gain")
	for _, ranks := range []int{1, 2} {
		m, err := b.measure(ctx, ranks)
		if err != nil {
			return err
		}
		rate := float64(m.tokens) / m.seconds
		rates = append(rates, rate)
		fmt.Printf("%5d  %6d  %7.1f  %8.1f  %8.1f  %4.2f\n", ranks, m.tokens, m.seconds, m.sampling, rate, rate/rates[0])
	}
	if gain := rates[1] / rates[0]; !(gain >= requiredGain) {
		return fmt.Errorf("two ranks gain %.2f times, and must gain %v", gain, requiredGain)
	}
	return nil
}
