package codegrep

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"lockstep/agent"
	"lockstep/internal/envs"
)

const (
	maxSteps = 15
	maxTasks = 100_000
)

var addressWithLogin = regexp.MustCompile(`(?i)^(?:https?://[^/]*|\w+://[^/]*:[^/]*)@`)

type settings struct {
	Seed      uint64  `json:"seed"`
	MaxTasks  int     `json:"max_tasks"`
	HeldOut   float64 `json:"held_out"`
	Repo      string  `json:"repo"`
	Revision  string  `json:"revision"`
	MaxFiles  int     `json:"max_files"`
	Repos     string  `json:"repos"`
	CloneFrom string  `json:"clone_from"`
}

type plugin struct {
	settings
	generated *generated
	clones    *clones
	blobs     blobCache
}

// Open checks the options. It starts no clone, and needs git only if env.options.repo is set.
func Open(ctx context.Context, o envs.Options) (envs.Plugin, error) {
	s := settings{Seed: 42, MaxTasks: 1000, HeldOut: 0.2, Revision: "HEAD", MaxFiles: 5}
	if err := o.Decode(&s); err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	for _, path := range []*string{&s.Repo, &s.Repos} {
		if *path != "" && !filepath.IsAbs(*path) {
			var err error
			if *path, err = filepath.Abs(filepath.Join(o.Dir, *path)); err != nil {
				return nil, err
			}
		}
	}
	if s.Repo != "" {
		var err error
		if s.Revision, err = repository(s.Repo).commit(ctx, s.Revision); err != nil {
			return nil, fmt.Errorf("env.options.repo must be the top folder of a git repository that has env.options.revision: %w", err)
		}
	}
	return &plugin{settings: s, generated: generate(s.Seed), clones: newClones(s.Repos, s.CloneFrom, o)}, nil
}

func (s settings) check() error {
	switch {
	case s.MaxTasks < 1 || s.MaxTasks > maxTasks:
		return fmt.Errorf("env.options.max_tasks is %d: use 1 to %d", s.MaxTasks, maxTasks)
	case s.HeldOut < 0 || s.HeldOut >= 1:
		return fmt.Errorf("env.options.held_out is %g: use a share from 0 to below 1", s.HeldOut)
	case s.MaxFiles < 1:
		return fmt.Errorf("env.options.max_files is %d: make it at least 1", s.MaxFiles)
	case s.Revision == "" || strings.HasPrefix(s.Revision, "-"):
		return fmt.Errorf("env.options.revision is %q: name a branch, a tag or a commit", s.Revision)
	case s.CloneFrom != "" && s.Repos == "":
		return errors.New("env.options.clone_from needs env.options.repos, the folder to clone into")
	case addressWithLogin.MatchString(s.CloneFrom): // git repeats it in errors, which go to event files, and saves it in each clone
		return errors.New("env.options.clone_from has a user name, password or token: leave that out, and give it to git's credential helper")
	}
	return nil
}

// Tasks holds out the first changes. In a history those are the newest, which no tree of a training task contains.
func (p *plugin) Tasks(ctx context.Context) (train, heldOut []agent.Task, err error) {
	changes := p.generated.changes[:min(p.MaxTasks, len(p.generated.changes))]
	switch {
	case p.Repo != "":
		if changes, err = repository(p.Repo).history(ctx, p.Revision, p.MaxFiles, p.MaxTasks); err != nil {
			return nil, nil, err
		}
	case p.Repos != "":
		return nil, nil, errors.New("env.options.repos is for the rows of data.train_file: give that file, or make tasks from one history with env.options.repo")
	}
	tasks := make([]agent.Task, len(changes))
	for i, c := range changes {
		if tasks[i], err = c.task(); err != nil {
			return nil, nil, err
		}
	}
	kept := int(p.HeldOut * float64(len(tasks)))
	if p.HeldOut > 0 && len(tasks) > 1 {
		kept = max(kept, 1)
	}
	if kept == 0 {
		return tasks, nil, nil
	}
	return tasks[kept:], tasks[:kept:kept], nil
}

func (p *plugin) Reset(ctx context.Context, t agent.Task) (agent.Session, error) {
	var r row
	if err := envs.ReadMisc(t, &r); err != nil {
		return nil, err
	}
	c, err := p.readChange(r)
	if err != nil {
		return nil, err
	}
	s := &session{tree: p.generated.tree, answer: c.Files}
	if c.Commit == "" {
		return s, nil
	}
	dir := p.Repo
	if p.inClones(c) {
		if dir, err = p.clones.get(ctx, c.Repo); err != nil {
			return nil, err
		}
	}
	if s.tree, err = repository(dir).tree(ctx, c.Commit, &p.blobs); err != nil {
		return nil, err
	}
	return s, nil
}

// inClones reports whether a change's repository is under env.options.repos, and not env.options.repo.
func (p *plugin) inClones(c change) bool { return c.Repo != "" && p.Repos != "" }

func (p *plugin) Defaults() envs.Defaults { return envs.Defaults{Actions: "tools", KeepTimedOut: true} }

func (p *plugin) Close() error {
	p.clones.close()
	return nil
}
