package python

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"lockstep/agent"
	"lockstep/internal/envs"
	"lockstep/internal/harness"
	"lockstep/internal/pyenv"
	"lockstep/internal/worker"
)

// The limits of the calls that no step's timeout covers.
const (
	setupTimeout = 5 * time.Minute
	closeTimeout = 30 * time.Second
)

var className = regexp.MustCompile(`^(?:(.+\.py)|([\pL_][\pL\pN_]*(?:\.[\pL_][\pL\pN_]*)*)):([\pL_][\pL\pN_]*)$`)

// IsName reports whether an env.name is meant for this plugin, even if it is misspelt.
func IsName(name string) bool { return strings.Contains(name, ":") || strings.HasSuffix(name, ".py") }

// A description is what a class offers.
type description struct {
	Methods   []string `json:"methods"`
	Functions []struct {
		Name, Doc string
		Params    []agent.Param
	} `json:"functions"`
}

func (d description) has(method string) bool { return slices.Contains(d.Methods, method) }

type plugin struct {
	description
	name, dir string
	secrets   *harness.Secrets
	output    io.Writer
	workers   *worker.Environment // nil if the class was only parsed
	warned    sync.Map            // the positions of the failures that have been printed
}

// Open loads the class that name gives as FILE.py:Class or package.module:Class.
func Open(ctx context.Context, name string, o envs.Options) (envs.Plugin, error) {
	class, err := findClass(name, o)
	if err != nil {
		return nil, err
	}
	p := &plugin{name: name, dir: o.Dir, output: worker.SharedOutput(o.Output)}
	if p.secrets, err = harness.ReadSecrets(o.Dir); err != nil {
		return nil, err
	}
	if o.Static {
		err = p.outline(ctx, class)
	} else {
		err = p.start(ctx, class)
	}
	if err != nil {
		return nil, errors.Join(p.secrets.Redact(err), p.Close())
	}
	return p, nil
}

func findClass(name string, o envs.Options) (class worker.Class, err error) {
	parts := className.FindStringSubmatch(name)
	if parts == nil {
		return class, fmt.Errorf("env.name is %.200q: write FILE.py:Class or package.module:Class", name)
	}
	class = worker.Class{File: filepath.Clean(cmp.Or(parts[1], parts[2])), Module: parts[2], Name: parts[3]}
	if len(o.Settings) > 0 {
		if class.Options = o.Settings; json.Unmarshal(o.Settings, new(map[string]json.RawMessage)) != nil {
			return class, errors.New("env.options must be an object")
		}
	}
	if class.Module == "" {
		if class.Source, err = os.ReadFile(inProject(o.Dir, class.File)); err != nil {
			return class, fmt.Errorf("env.name must name a file in the project's folder: %w", err)
		}
	}
	return class, nil
}

func inProject(dir, file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(dir, file)
}

// start also makes one instance, so that a constructor which refuses its options does so now.
func (p *plugin) start(ctx context.Context, class worker.Class) error {
	printed := p.secrets.InErrors.Writer(p.output)
	python, err := pyenv.Prepare(ctx, p.dir, printed)
	if printed.Flush(); err != nil {
		return err
	}
	var found json.RawMessage
	p.workers, found, err = worker.StartEnvironment(ctx, worker.Options{
		Dir: p.dir, Python: python, Secrets: p.secrets.Values, Output: p.output, Blanker: p.secrets.InErrors,
	}, class)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(p.secrets.InJSON(found), &p.description); err != nil {
		return err
	}
	return p.withInstance(ctx, func(context.Context, *session) error { return nil })
}

// withInstance lends an instance that plays no episode.
func (p *plugin) withInstance(ctx context.Context, use func(context.Context, *session) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, setupTimeout, fmt.Errorf("timed out after %v", setupTimeout))
	defer cancel()
	s, err := p.create(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	return use(ctx, s)
}

func (p *plugin) Defaults() envs.Defaults {
	if len(p.Functions) > 0 || p.has("fork") {
		return envs.Defaults{Actions: "code"}
	}
	return envs.Defaults{Actions: "text"}
}

func (p *plugin) Close() error {
	if p.workers != nil {
		p.workers.Close()
	}
	return nil
}
