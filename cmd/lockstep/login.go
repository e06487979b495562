package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"lockstep/internal/console"
	"lockstep/internal/credentials"
	"lockstep/internal/hub"
)

// noAccount answers rnow's forms of these commands, so that a script written for rnow goes on to its next line.
const noAccount = "Lockstep has no accounts, so there is nothing to log in to. " +
	"`lockstep login URL`, `login hub` and `login wandb` store the keys of other services."

func accountCommands(log *console.Console) []*cobra.Command {
	orgs := &cobra.Command{Use: "orgs [ORG]", Args: cobra.MaximumNArgs(1), Hidden: true}
	orgs.Run = func(*cobra.Command, []string) { log.Printf(noAccount) }
	return []*cobra.Command{loginCommand(log), logoutCommand(log), orgs}
}

func loginCommand(log *console.Console) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "login [URL | hub [URL] | wandb [URL]]",
		Short:   "Store the key of a remote engine, the model hub or W&B, from a prompt or standard input",
		Example: "  lockstep login https://gpu.example.com:8000\n  lockstep login hub < token.txt",
		Args:    cobra.MaximumNArgs(2),
		RunE: stoppable(func(ctx context.Context, args []string) error {
			if len(args) == 0 {
				log.Printf(noAccount)
				return nil
			}
			return logIn(ctx, log, args)
		}),
	}
	cmd.Flags().BoolP("force", "f", false, "accepted for rnow's sake; a new key always replaces the old")
	return cmd
}

func logIn(ctx context.Context, log *console.Console, args []string) error {
	login, err := namedLogin(args)
	if err != nil {
		return err
	}
	if credentials.InTheClear(login.URL) {
		log.Printf("warning: %s is not https, so others on the network can read the key when it is used", login.URL)
	}
	if login.Key, err = askForKey(ctx, login); err != nil {
		return err
	}
	if err := credentials.Store(ctx, login); err != nil {
		return err
	}
	path, err := credentials.Path()
	log.Printf("stored the key for the %s in %s", login, path)
	return err
}

// namedLogin quotes no argument in its errors, because it may be a key.
func namedLogin(args []string) (login credentials.Login, err error) {
	switch login.Service = args[0]; {
	case login.Service == credentials.Hub:
		login.URL = hub.Endpoint()
	case login.Service == credentials.WandB:
		login.URL = cmp.Or(os.Getenv("WANDB_BASE_URL"), "https://api.wandb.ai")
	case len(args) == 1:
		login.Service, login.URL = credentials.Engine, args[0]
	case login.Service != credentials.Engine:
		return login, usagef("give a URL, hub or wandb; a key is never an argument, but is read from a prompt or standard input")
	}
	if len(args) == 2 {
		login.URL = args[1]
	}
	if login.URL, err = credentials.Address(login.URL); err != nil {
		return login, usagef("the URL %w; a key is never an argument, but is read from a prompt or standard input", err)
	}
	return login, nil
}

// askForKey gives the terminal its echo back, even after Ctrl-C.
func askForKey(ctx context.Context, login credentials.Login) (string, error) {
	read := func() (string, error) { return credentials.ReadKey(os.Stdin) }
	if state, err := term.GetState(int(os.Stdin.Fd())); err == nil {
		fmt.Fprintf(os.Stderr, "Key for the %s (not shown): ", console.Escape(login.String()))
		defer fmt.Fprintln(os.Stderr)
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), state) }()
		read = readTypedKey
	}
	var key string
	done := make(chan error, 1)
	go func() {
		var err error
		key, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return key, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func readTypedKey() (string, error) {
	typed, err := term.ReadPassword(int(os.Stdin.Fd()))
	if err != nil {
		return "", fmt.Errorf("reading the key: %w", err)
	}
	return credentials.ReadKey(bytes.NewReader(typed))
}

func logoutCommand(log *console.Console) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "logout [URL | hub [URL] | wandb [URL] | --all]",
		Short: "Forget a stored key",
		Args:  cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case all && len(args) > 0:
				return usagef("give --all or one service, and not both")
			case all:
				return logOut(cmd.Context(), log, func(credentials.Login) bool { return true })
			case len(args) == 0:
				log.Printf("%s\nNo key was removed: name one that `lockstep status` lists, or give --all.", noAccount)
				return nil
			}
			named, err := namedLogin(args)
			if err != nil {
				return err
			}
			return logOut(cmd.Context(), log, func(l credentials.Login) bool { return l.Service == named.Service && l.URL == named.URL })
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "forget every key")
	return cmd
}

func logOut(ctx context.Context, log *console.Console, matches func(credentials.Login) bool) error {
	removed, err := credentials.Remove(ctx, matches)
	if err != nil {
		return err
	}
	for _, login := range removed {
		log.Printf("removed the key for the %s", login)
	}
	if len(removed) == 0 {
		log.Printf("no such key was stored: `lockstep status` lists those that are")
	}
	return nil
}

// printLogins lists what has a key. A faulty file is only a warning, so that the runs can still be seen.
func printLogins(log *console.Console) error {
	logins, err := credentials.Read()
	if err := errors.Join(err, credentials.CheckPrivate()); err != nil {
		log.Printf("warning: %v", err)
	}
	for _, login := range logins {
		if _, err := fmt.Println("logged in to the", console.Escape(login.String())); err != nil {
			return err
		}
	}
	return nil
}
