package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
)

// The values of the setting sandbox.backend.
const (
	Auto       = "auto"
	Docker     = "docker"
	Podman     = "podman"
	Bubblewrap = "bubblewrap"
	None       = "none"
)

const (
	defaultMemory = 2 << 30
	maxProcesses  = 512 // threads count too
)

// Options are the settings that all boxes of a project share.
type Options struct {
	Backend string    // "" is Auto
	Memory  int64     // bytes for one box; 0 is 2 GiB
	Project string    // the project's folder: it holds the Dockerfiles, and no box sees it
	Python  string    // the interpreter whose environment boxes without an image see; may be ""
	Ports   []int     // the ports that Box.Dial may be asked for
	Output  io.Writer // progress of pulls and builds; may be nil
}

// A backend makes boxes of one kind.
type backend interface {
	// check finds out cheaply whether prepare can succeed. It pulls and builds nothing.
	check(ctx context.Context) error
	prepare(ctx context.Context) error
	open(ctx context.Context, env map[string]string) (*Box, error)
}

// A Provider opens boxes of one image, or of none. It is safe for concurrent use, and holds nothing
// that needs closing.
type Provider struct {
	name    string
	backend backend
}

// Choose returns the provider for a row's image, which is "" if it has none. It pulls or builds the
// image, and refuses with the reason if that, or the sandbox itself, cannot be had.
func Choose(ctx context.Context, o Options, image string) (*Provider, error) {
	p, err := find(ctx, o, image)
	if err != nil {
		return nil, err
	}
	if err := p.backend.prepare(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// Check returns the back end that Choose would take, or its reason to refuse. It pulls and builds
// nothing and does not start Options.Python. It costs a few processes: for many images, call it for
// one and CheckImage for the others.
func Check(ctx context.Context, o Options, image string) (backend string, err error) {
	p, err := find(ctx, o, image)
	if err != nil {
		return "", err
	}
	if err := p.backend.check(ctx); err != nil {
		return "", err
	}
	return p.name, nil
}

const otherChoices = "Or give the rows a `docker` image, or set sandbox.backend to none to run the code unconfined"

func find(ctx context.Context, o Options, image string) (*Provider, error) {
	if runtime.GOOS == "windows" {
		return nil, errors.New("no sandbox.backend works on Windows, where there is neither bubblewrap nor /bin/sh: " +
			"run sandboxed code with the Linux build, under WSL")
	}
	o.Memory = cmp.Or(o.Memory, defaultMemory)
	if o.Output == nil {
		o.Output = io.Discard
	}
	var err error
	if o.Project, err = filepath.Abs(o.Project); err != nil {
		return nil, err
	}
	switch o.Backend {
	case None:
		return &Provider{None, &unconfined{options: o}}, nil
	case Bubblewrap:
	case "", Auto, Docker, Podman:
		if image != "" {
			return findContainers(ctx, o, image)
		}
	default:
		return nil, fmt.Errorf("sandbox.backend is %q: use auto, docker, podman, bubblewrap or none", o.Backend)
	}
	b, err := findBubblewrap(ctx, o)
	if err != nil {
		return nil, err
	}
	return &Provider{Bubblewrap, b}, nil
}

// Backend returns Docker, Podman, Bubblewrap or None. The last two do not use the image.
func (p *Provider) Backend() string { return p.name }

// Open starts a box whose commands have env among their variables. In a container it waits for the
// image's /start.sh. ctx limits only the opening: the box lasts until it is closed.
func (p *Provider) Open(ctx context.Context, env map[string]string) (*Box, error) {
	if err := CheckEnv(env); err != nil {
		return nil, err
	}
	box, err := p.backend.open(ctx, env)
	if err != nil {
		return nil, fmt.Errorf("the sandbox (%s) did not start: %w", p.name, err)
	}
	return box, nil
}
