package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/envs"
	"lockstep/internal/envs/numbersearch"
	"lockstep/internal/project"
	"lockstep/internal/scripted"
)

func main() {
	count := flag.Int("n", 320, "the number of conversations")
	flag.Parse()
	if flag.NArg() < 1 || *count < 1 {
		fmt.Fprintln(os.Stderr, "usage: numbersearch [-n COUNT] PROJECT [key=value...]")
		os.Exit(2)
	}
	won, err := demonstrate(context.Background(), os.Stdout, *count, flag.Arg(0), flag.Args()[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Fprintf(os.Stderr, "the scripted player won %d of %d games\n", won, *count)
}

// demonstrate writes the lost games too, so the warm-up does not select for success.
func demonstrate(ctx context.Context, w io.Writer, count int, dir string, overrides []string) (won int, err error) {
	p, err := project.Load(dir, project.Options{Overrides: overrides})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	env := p.Config.Env
	plugin, err := numbersearch.Open(ctx, envs.Options{Settings: env.Options})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, plugin.Close()) }()
	tasks, _, err := plugin.Tasks(ctx)
	if err != nil {
		return 0, err
	}
	if count > len(tasks) {
		return 0, fmt.Errorf("there are only %d training tasks: lower -n", len(tasks))
	}
	a, err := agent.New(ctx, plugin, agent.Options{MaxSteps: env.MaxSteps, Sandbox: agent.Sandbox{Backend: p.Config.Sandbox.Backend}})
	if err != nil {
		return 0, err
	}
	games, err := play(ctx, a, tasks[:count], p.Config.Trainer.Seed)
	if err != nil {
		return 0, err
	}
	rows := json.NewEncoder(w)
	rows.SetEscapeHTML(false)
	for _, game := range games {
		won += int(game.Total)
		if err := rows.Encode(map[string]any{"messages": game.Messages}); err != nil {
			return 0, err
		}
	}
	return won, nil
}

// play plays as many games at once as the agent has sandboxes.
func play(ctx context.Context, a *agent.Agent, tasks []agent.Task, seed uint64) ([]grpo.Episode, error) {
	games, failures := make([]grpo.Episode, len(tasks)), make([]error, len(tasks))
	var playing sync.WaitGroup
	for i, task := range tasks {
		playing.Go(func() {
			p := &player{random: rand.New(rand.NewPCG(seed, uint64(i)))}
			err := envs.ReadMisc(task, &p.bounds)
			if err == nil {
				games[i], err = scripted.Play(ctx, a.Problem(task), p.reply)
			}
			failures[i] = errors.Join(err, errors.Join(games[i].Errors...))
		})
	}
	playing.Wait()
	return games, errors.Join(failures...)
}
