package textcraft

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"

	"lockstep/internal/envs"
)

const (
	maxTasks        = 100_000
	maxItemsPerTier = 1000
)

type settings struct {
	Seed              uint64              `json:"seed"`
	TrainTasks        int                 `json:"train_tasks"`
	EvalTasks         int                 `json:"eval_tasks"`
	TrainDifficulties []string            `json:"train_difficulties"`
	EvalDifficulties  []string            `json:"eval_difficulties"`
	Recursive         bool                `json:"recursive"`
	Bonus             float64             `json:"subagent_bonus"`
	BonusCap          float64             `json:"subagent_bonus_cap"`
	ItemsPerTier      int                 `json:"items_per_tier"`
	Recipes           string              `json:"recipes"`
	Tags              map[string][]string `json:"tags"`
}

type plugin struct {
	settings
	book      *book
	maxSteps  int
	output    io.Writer
	restocked sync.Once // the notice that a task's stock was completed
}

// Open generates the recipes, or reads them from env.options.recipes.
func Open(_ context.Context, o envs.Options) (envs.Plugin, error) {
	p := &plugin{maxSteps: 75, output: o.Output}
	if p.output == nil {
		p.output = io.Discard
	}
	p.settings = settings{Seed: 42, TrainTasks: 1000, EvalTasks: 100, Bonus: 0.2, BonusCap: 0.4, ItemsPerTier: 25}
	if err := o.Decode(&p.settings); err != nil {
		return nil, err
	}
	if p.Recipes != "" {
		// Platoon has other defaults for a folder, so what the user gave is laid over those.
		p.maxSteps, p.Bonus, p.BonusCap = 50, 0.1, 0.3
		if err := o.Decode(&p.settings); err != nil {
			return nil, err
		}
	}
	if err := p.check(); err != nil {
		return nil, err
	}
	if p.Recipes == "" {
		p.book = newBook(generateRecipes(p.Seed, p.ItemsPerTier))
		return p, nil
	}
	if !filepath.IsAbs(p.Recipes) {
		p.Recipes = filepath.Join(o.Dir, p.Recipes)
	}
	recipes, err := readFolder(p.Recipes, p.Tags, p.output)
	if err != nil {
		return nil, fmt.Errorf("env.options.recipes: %w", err)
	}
	p.book = newBook(recipes)
	return p, nil
}

func (s settings) check() error {
	switch {
	case s.TrainTasks < 1 || s.TrainTasks > maxTasks:
		return fmt.Errorf("env.options.train_tasks is %d: use 1 to %d", s.TrainTasks, maxTasks)
	case s.EvalTasks < 0 || s.EvalTasks > maxTasks:
		return fmt.Errorf("env.options.eval_tasks is %d: use 0 to %d", s.EvalTasks, maxTasks)
	case s.ItemsPerTier < 1 || s.ItemsPerTier > maxItemsPerTier:
		return fmt.Errorf("env.options.items_per_tier is %d: use 1 to %d", s.ItemsPerTier, maxItemsPerTier)
	case s.Bonus < 0 || s.BonusCap < 0:
		return errors.New("env.options.subagent_bonus and subagent_bonus_cap cannot be negative")
	case len(s.Tags) > 0 && s.Recipes == "":
		return errors.New("env.options.tags is for a folder of recipes: set env.options.recipes, or leave it out")
	}
	return errors.Join(checkDifficulties("train_difficulties", s.TrainDifficulties), checkDifficulties("eval_difficulties", s.EvalDifficulties))
}

func (p *plugin) Defaults() envs.Defaults {
	return envs.Defaults{Actions: "code", Reasoning: true, FilterErrors: true}
}

func (p *plugin) Close() error { return nil }
