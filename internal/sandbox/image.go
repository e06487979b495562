package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// engineTimeout limits the requests that an engine answers at once unless it is stuck.
const engineTimeout = 30 * time.Second

var (
	imageName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,511}$`)
	localName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
)

// CheckImage refuses a name that is no image's, and a local/x without its Dockerfile.x in the project.
// It starts no process.
func CheckImage(project, image string) error {
	name, local := strings.CutPrefix(image, "local/")
	if !imageName.MatchString(image) || local && !localName.MatchString(name) {
		return fmt.Errorf("%q is not the name of an image: write one like python:3.11-slim, or local/x for Dockerfile.x", image)
	}
	if local {
		if info, err := os.Stat(filepath.Join(project, "Dockerfile."+name)); err != nil || info.IsDir() {
			return fmt.Errorf("the image %s is built from Dockerfile.%s, which the project does not have", image, name)
		}
	}
	return nil
}

// containers is the back end for one image. docker and podman take the same commands.
type containers struct {
	options      Options
	name, engine string // Docker or Podman, and its path
	image        string
	id           string // so that a tag which moves during a run changes nothing
}

func findContainers(ctx context.Context, o Options, image string) (*Provider, error) {
	if err := CheckImage(o.Project, image); err != nil {
		return nil, err
	}
	names := []string{Docker, Podman}
	if o.Backend == Docker || o.Backend == Podman {
		names = []string{o.Backend}
	}
	var reasons []string
	for _, name := range names {
		path, err := exec.LookPath(name)
		if err != nil {
			reasons = append(reasons, name+" is not installed")
			continue
		}
		c := &containers{options: o, name: name, engine: path, image: image}
		if _, err = c.ask(ctx, "info"); err == nil {
			return &Provider{name, c}, nil
		}
		reasons = append(reasons, fmt.Sprintf("%s does not work (%v)", name, err))
	}
	return nil, fmt.Errorf("the image %s needs a container engine, but %s. Install or start one, or set "+
		"sandbox.backend to bubblewrap to run the code without its image", image, strings.Join(reasons, ", and "))
}

// ask makes a quick request of the engine.
func (c *containers) ask(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, engineTimeout, fmt.Errorf("no answer in %v", engineTimeout))
	defer cancel()
	output, err := capture(detached(ctx, c.engine, args...))
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return output, err
}

func (*containers) check(context.Context) error { return nil }

// prepare also tries the image, without its scripts: an engine may answer and yet run nothing.
func (c *containers) prepare(ctx context.Context) error {
	if err := c.obtain(ctx); err != nil {
		return err
	}
	trial := slices.Concat([]string{"run"}, c.confinement(), []string{"--", c.id, "-c", findPrograms})
	if _, err := capture(detached(ctx, c.engine, trial...)); err != nil {
		return fmt.Errorf("%s cannot run /bin/sh in the image %s: %w", c.name, c.image, err)
	}
	return nil
}

// findPrograms looks for what container.sh and killMarked need.
const findPrograms = `for name in cat grep sleep; do command -v $name || { echo "it has no $name" >&2; exit 1; }; done`

// confinement returns the options of every container.
func (c *containers) confinement() []string {
	memory := strconv.FormatInt(c.options.Memory, 10)
	return []string{
		"--rm", "--label", "lockstep.sandbox=1", "--entrypoint", "/bin/sh", "--security-opt", "no-new-privileges",
		"--memory", memory, "--memory-swap", memory, "--pids-limit", strconv.Itoa(maxProcesses),
	}
}

func (c *containers) obtain(ctx context.Context) error {
	var tag string
	var err error
	if name, local := strings.CutPrefix(c.image, "local/"); local {
		tag, err = c.build(ctx, filepath.Join(c.options.Project, "Dockerfile."+name))
	} else if c.identify(ctx, c.image) == nil {
		return nil
	} else {
		tag, err = c.pull(ctx)
	}
	if err != nil {
		return err
	}
	return c.identify(ctx, tag)
}

func (c *containers) identify(ctx context.Context, tag string) (err error) {
	if c.id, err = c.ask(ctx, "image", "inspect", "--format", "{{.Id}}", "--", tag); err != nil {
		return fmt.Errorf("%s does not have the image %s: %w", c.name, c.image, err)
	}
	return nil
}

// build leaves it to the engine's cache to notice that nothing has changed.
func (c *containers) build(ctx context.Context, dockerfile string) (tag string, err error) {
	tag = fmt.Sprintf("localhost/lockstep-%.6x", sha256.Sum256([]byte(dockerfile)))
	fmt.Fprintf(c.options.Output, "Building %s with %s\n", c.image, c.name)
	if err := c.showing(ctx, "build", "--tag", tag, "--file", dockerfile, "--", c.options.Project); err != nil {
		return "", fmt.Errorf("%s could not build %s: %w", c.name, filepath.Base(dockerfile), err)
	}
	return tag, nil
}

func (c *containers) pull(ctx context.Context) (tag string, err error) {
	tag = qualified(c.image)
	fmt.Fprintf(c.options.Output, "Pulling %s with %s\n", c.image, c.name)
	if err := c.showing(ctx, "pull", "--", tag); err != nil {
		return "", fmt.Errorf("%s could not pull the image %s: %w", c.name, c.image, err)
	}
	return tag, nil
}

// qualified spells out the registry that docker assumes, since podman would ask or guess.
func qualified(image string) string {
	first, _, nested := strings.Cut(image, "/")
	if nested && (first == "localhost" || strings.ContainsAny(first, ".:")) {
		return image
	}
	return "docker.io/" + image
}

// showing runs a slow command of the engine and shows its progress.
func (c *containers) showing(ctx context.Context, args ...string) error {
	var last transcript
	cmd := detached(ctx, c.engine, args...)
	cmd.Stdout = io.MultiWriter(&last, c.options.Output)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s (%w)", &last, err)
	}
	return nil
}
