package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/credentials"
	"lockstep/internal/hub"
	"lockstep/internal/project"
	"lockstep/internal/secret"
	"lockstep/internal/templates"
)

const (
	exitFailure = 1
	exitUsage   = 2
	exitSignal  = 128 // plus the signal's number, as shells report it
)

func main() { os.Exit(execute()) }

func execute() int {
	log := console.New(os.Stderr).Hiding(machineSecrets())
	root := newRoot(log)
	// Cobra has checked the command, its flags and its arguments by the time that it calls this.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		started = true
		err := readVariables(cmd)
		noticeCloudFlags(cmd, log)
		return err
	}
	root.SetArgs(spellOverrides(root, os.Args[1:]))
	cmd, err := root.ExecuteC()
	log.Flush()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		log.Printf("lockstep: interrupted")
	case !started || isUsage(err):
		log.Printf("lockstep: %v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		return exitUsage
	default:
		log.Printf("lockstep: %v", err)
	}
	return exitFailure
}

// machineSecrets finds the credentials of this machine in any message, such as one that quotes a server's answer.
func machineSecrets() *secret.Blanker {
	var set secret.Set
	set.AddEnvironment(os.Environ())
	set.Add("HF_TOKEN", hub.Token())
	credentials.Hide(&set)
	return set.ForData()
}

func newRoot(log *console.Console) *cobra.Command {
	root := &cobra.Command{
		Use:           "lockstep",
		Short:         "Train LoRA adapters by GRPO or SFT, with a sampler and a trainer that agree to the bit",
		Example:       "  lockstep init demo --template quickstart\n  lockstep run demo",
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       version(),
		// The flags before a command are the root's own: rnow's --debug there is no dry run.
		TraverseChildren:           true,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("unknown command %q: did you mean %s?", args[0], near[0])
			}
			return usagef("unknown command %q", args[0])
		},
	}
	root.Flags().Bool("debug", false, "")
	markCloud(root, "debug")
	addCloudFlags(root, "api-url")
	root.AddCommand(accountCommands(log)...)
	root.AddCommand(
		initCommand(log), checkCommand(log), runCommand(log), testCommand(log), evalCommand(log),
		statusCommand(log), viewCommand(log), traceCommand(log), stopCommand(log), exportCommand(log),
		tokenizeCommand(), scoreCommand(), generateCommand(), serveCommand(log), doctorCommand(log), benchCommand(),
	)
	addCompletions(root)
	return root
}

// usageError is a mistake on the command line that cobra cannot see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func isUsage(err error) bool {
	_, marked := errors.AsType[usageError](err)
	return marked || errors.Is(err, project.ErrUsage) || errors.Is(err, templates.ErrUnknown)
}

// stoppable is for commands with something to save or clean up. The first SIGINT, SIGTERM or SIGHUP
// cancels their context, and the second ends the process. Other commands are ended by the first.
func stoppable(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		// Ctrl-C also ends the tee in `lockstep run 2>&1 | tee log`, which must not prevent the save.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
		if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
			signals = append(signals, syscall.SIGHUP)
		}
		received := make(chan os.Signal, 2)
		signal.Notify(received, signals...)
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		go func() {
			<-received
			cancel()
			// Restoring the default would not do: in a shell's background job, that is to ignore SIGINT.
			second, _ := (<-received).(syscall.Signal)
			os.Exit(exitSignal + int(second))
		}()
		return run(ctx, args)
	}
}
