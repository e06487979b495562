package codegrep

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"lockstep/internal/envs"
)

// clones is a folder of repositories.
type clones struct {
	dir, source string // without a source, nothing is cloned
	output      io.Writer
	flights     singleflight.Group

	// A clone outlasts the rollout that began it, whose timeout may be shorter. Each holds running for reading.
	lifetime context.Context
	stop     context.CancelFunc
	running  sync.RWMutex
	printing sync.Mutex
}

func newClones(dir, source string, o envs.Options) *clones {
	c := &clones{dir: dir, source: source, output: o.Output}
	if o.Static {
		c.source = ""
	}
	if c.output == nil {
		c.output = io.Discard
	}
	c.lifetime, c.stop = context.WithCancel(context.Background())
	return c
}

func (c *clones) close() {
	c.stop()
	c.running.Lock()
	defer c.running.Unlock()
}

// find returns the clone of a name that matches repoName.
func (c *clones) find(name string) (string, error) {
	for _, folder := range []string{name, strings.ReplaceAll(name, "/", "__"), path.Base(name)} {
		for _, marker := range []string{"/.git", "/HEAD", ".git/HEAD"} {
			inside := filepath.Join(c.dir, folder+marker)
			if _, err := os.Stat(inside); err == nil && folder != ".git" {
				return filepath.Dir(inside), nil
			}
		}
	}
	return "", fmt.Errorf("there is no clone of %s: put one at %s, or set env.options.clone_from", name, filepath.Join(c.dir, name))
}

// get is find, after cloning if that is needed and allowed.
func (c *clones) get(ctx context.Context, name string) (string, error) {
	if dir, err := c.find(name); err == nil || c.source == "" {
		return dir, err
	}
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case result := <-c.flights.DoChan(name, func() (any, error) { return nil, c.clone(name) }):
		if result.Err != nil {
			return "", fmt.Errorf("cannot clone %s from env.options.clone_from: %w", name, result.Err)
		}
	}
	return c.find(name)
}

// clone makes a bare clone, which appears under its name only when it is whole.
func (c *clones) clone(name string) error {
	c.running.RLock()
	defer c.running.RUnlock()
	if _, err := c.find(name); err == nil || c.lifetime.Err() != nil {
		return c.lifetime.Err()
	}
	c.printing.Lock()
	_, _ = fmt.Fprintf(c.output, "codegrep: cloning %s into %s\n", name, c.dir)
	c.printing.Unlock()
	final := filepath.Join(c.dir, name+".git")
	if err := os.MkdirAll(filepath.Dir(final), 0o777); err != nil {
		return err
	}
	temporary, err := os.MkdirTemp(filepath.Dir(final), ".partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temporary) }()
	source := c.source
	if !strings.HasSuffix(source, ":") { // as in git@host:
		source = strings.TrimSuffix(source, "/") + "/"
	}
	command := gitCommand(c.lifetime, "clone", "--quiet", "--bare", "--", source+name, temporary)
	if err := command.Run(); err != nil {
		return explain(command, err)
	}
	return os.Rename(temporary, final)
}
