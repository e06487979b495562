package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"lockstep/internal/console"
	"lockstep/internal/runs"
	"lockstep/internal/trace"
	"lockstep/internal/trace/tui"
)

const stepsHelp = "which of a run's steps: N, N-M, N-, last or all"

func traceCommand(log *console.Console) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "trace",
		Short:   "Read rollouts in the terminal: follow, replay or compare them, or group their errors",
		Example: "  lockstep trace tail demo\n  lockstep trace errors demo --steps 10-20",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		viewerCommand(log, tui.Tail, "Follow rollouts as they are written"),
		viewerCommand(log, tui.Replay, "Play rollouts back, an event at a time"),
		viewerCommand(log, tui.Show, "Browse the rollouts of a step, of event files or of dumps"),
		compareCommand(log), errorsCommand(log),
	)
	return cmd
}

// traceFlags are those that every trace command has.
type traceFlags struct {
	log        *console.Console
	steps      trace.Steps
	eval, noUI bool
}

func (f *traceFlags) add(cmd *cobra.Command) {
	cmd.Flags().Var(&f.steps, "steps", stepsHelp)
	cmd.Flags().BoolVar(&f.eval, "eval", false, "read the events of a run's periodic evaluations, numbered by the step that they followed")
	cmd.Flags().BoolVar(&f.noUI, "no-ui", false, "print plain text, as without a terminal")
}

func (f *traceFlags) interactive() bool {
	return !f.noUI && term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb"
}

// source takes each name as a path, or else as a run's name or id.
func (f *traceFlags) source(names []string) (trace.Source, error) {
	s := trace.Source{Steps: f.steps, Eval: f.eval, Warn: func(err error) { f.log.Printf("warning: %v", err) }}
	for _, name := range names {
		path, err := tracePath(name)
		if err != nil {
			return s, err
		}
		if !slices.Contains(s.Paths, path) {
			s.Paths = append(s.Paths, path)
		}
	}
	return s, nil
}

// tracePath looks past a project's folder, which holds no rollouts itself and often shares its name with a run.
func tracePath(name string) (string, error) {
	isProject := onDisk(filepath.Join(name, "config.yml"))
	if onDisk(name) && !isProject {
		return name, nil
	}
	folder, err := runs.FindFolder(name)
	switch {
	case err != nil && isProject:
		return "", fmt.Errorf("%s is a project: name one of the runs in %s", name, runs.DefaultFolder(name, ""))
	case errors.Is(err, runs.ErrNotFound):
		return "", fmt.Errorf("%s is not a file, a folder, or the name or id of a run; `lockstep status` lists the runs", name)
	}
	return folder, err
}

func onDisk(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

type viewerFlags struct {
	traceFlags
	mode  tui.Mode
	dirs  []string
	delay float64
}

func viewerCommand(log *console.Console, mode tui.Mode, short string) *cobra.Command {
	f := &viewerFlags{traceFlags: traceFlags{log: log, steps: trace.LastStep}, mode: mode}
	cmd := &cobra.Command{Use: string(mode) + " [RUN | FOLDER | FILE]...", Short: short}
	switch mode {
	case tui.Replay:
		f.steps = trace.Steps{}
		cmd.Flags().Float64Var(&f.delay, "delay", 0.5, "seconds between events; into a file or pipe, 0 unless it is given")
	case tui.Show:
		cmd.Aliases = []string{"show-dump"}
	}
	f.add(cmd)
	cmd.Flags().StringArrayVar(&f.dirs, "dir", nil, "a folder of event files or dumps")
	cmd.RunE = stoppable(func(ctx context.Context, args []string) error {
		if !cmd.Flags().Changed("delay") && !term.IsTerminal(int(os.Stdout.Fd())) {
			f.delay = 0
		}
		return f.run(ctx, slices.Concat(f.dirs, args))
	})
	return cmd
}

func (f *viewerFlags) run(ctx context.Context, names []string) error {
	const day = 24 * 60 * 60
	if len(names) == 0 {
		return usagef("name a run, a folder or a file")
	}
	if inRange := f.delay >= 0 && f.delay <= day; !inRange {
		return usagef("--delay must be from 0 to %d seconds", day)
	}
	source, err := f.source(names)
	switch {
	case err != nil:
		return err
	case f.interactive():
		return f.browse(ctx, source, strings.Join(names, " "))
	case f.mode == tui.Show:
		return printAll(ctx, source.Rollouts, 0, source.ErrEmpty())
	case f.mode == tui.Replay:
		return printAll(ctx, source.Events, f.pause(), source.ErrEmpty())
	}
	err = printAll(ctx, source.Follow(ctx), 0, nil)
	if errors.Is(err, context.Canceled) { // which is how tail is meant to end
		return nil
	}
	return err
}

func (f *viewerFlags) pause() time.Duration { return time.Duration(f.delay * float64(time.Second)) }

func (f *viewerFlags) browse(ctx context.Context, source trace.Source, name string) error {
	warnings := &tui.Warnings{}
	defer f.printWarnings(warnings)
	source.Warn = warnings.Add
	events := source.Follow
	if f.mode != tui.Tail {
		written := source.Events
		if f.mode == tui.Show {
			written = source.EventsByRollout
		}
		if isEmpty(written) {
			return source.ErrEmpty()
		}
		events = func(context.Context) iter.Seq[trace.Event] { return written }
	}
	return tui.Run(ctx, tui.NewViewer(ctx, tui.ViewerOptions{Mode: f.mode, Name: name, Events: events, Delay: f.pause(), Warnings: warnings}))
}

func isEmpty(events iter.Seq[trace.Event]) bool {
	for range events {
		return false
	}
	return true
}

func (f *traceFlags) printWarnings(warnings *tui.Warnings) {
	first, count := warnings.List()
	for _, text := range first {
		f.log.Printf("warning: %s", text)
	}
	if count > len(first) {
		f.log.Printf("warning: there were %d more; --no-ui prints them all", count-len(first))
	}
}

// printAll returns ifNone if there is nothing to print. A reader that has had enough, like head, is no failure.
func printAll[T fmt.Stringer](ctx context.Context, items iter.Seq[T], pause time.Duration, ifNone error) error {
	for item := range items {
		ifNone = nil
		if _, err := os.Stdout.WriteString(item.String()); errors.Is(err, syscall.EPIPE) {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
	return ifNone
}
