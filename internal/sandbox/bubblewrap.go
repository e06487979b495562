//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// bubblewrap is the back end for rows without an image.
//
// A box has two layers. The keeper's holds what commands share: a tmpfs, which unlike a folder can have
// a size, a network with only loopback, and a process namespace that ends with the keeper. A command
// joins that layer with nsenter and is confined by a second bubblewrap, whose own process namespace
// lets it be killed with all that it started.
type bubblewrap struct {
	options                 Options
	bwrap, nsenter, prlimit string
	usage                   string // bwrap's, which lists the options that this version has
	view                    view
	python                  string
	limitProcesses          bool
}

func findBubblewrap(ctx context.Context, o Options) (*bubblewrap, error) {
	b := &bubblewrap{options: o, view: systemView(), python: "python3", limitProcesses: countsProcessesByNamespace()}
	for _, program := range []struct {
		path          *string
		name, install string
	}{{&b.bwrap, "bwrap", "bubblewrap"}, {&b.nsenter, "nsenter", "util-linux"}, {&b.prlimit, "prlimit", "util-linux"}} {
		path, err := exec.LookPath(program.name)
		if err != nil {
			return nil, fmt.Errorf("sandboxed code needs %s, which is not installed: install the package %s "+
				"(apt install %[2]s, dnf install %[2]s). %s", program.name, program.install, otherChoices)
		}
		if *program.path, err = filepath.EvalSymlinks(path); err != nil {
			return nil, err
		}
	}
	var err error
	if b.usage, err = capture(detached(ctx, b.bwrap, "--help")); err != nil {
		return nil, fmt.Errorf("%s does not run: %w", b.bwrap, err)
	}
	if !b.has("--perms") {
		return nil, fmt.Errorf("%s is too old: install bubblewrap 0.5 or later. %s", b.bwrap, otherChoices)
	}
	b.view.hide(o.Project)
	if home, err := os.UserHomeDir(); err == nil {
		b.view.hide(home)
	}
	b.view.show(b.bwrap)
	b.view.show(b.prlimit)
	return b, nil
}

func (b *bubblewrap) has(option string) bool { return strings.Contains(b.usage, option+" ") }

// countsProcessesByNamespace is false before Linux 5.14, where a limit on processes would count all of
// the user's, in every box and outside.
func countsProcessesByNamespace() bool {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease") // an unknown kernel is taken to be recent
	var major, minor int
	_, err := fmt.Sscanf(string(release), "%d.%d", &major, &minor)
	return err != nil || major > 5 || major == 5 && minor >= 14
}

func (b *bubblewrap) check(ctx context.Context) error {
	err := b.try(ctx, "/bin/sh", "-c", ":")
	if err == nil || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("bubblewrap cannot make a sandbox here: %w. %s. %s", err, namespaceAdvice("/proc/sys"), otherChoices)
}

func (b *bubblewrap) prepare(ctx context.Context) error {
	if err := b.check(ctx); err != nil || b.options.Python == "" {
		return err
	}
	var err error
	if b.python, err = b.view.showPython(ctx, b.options.Python); err != nil {
		return err
	}
	if err := b.try(ctx, b.python, "-c", "import json"); err != nil {
		advice := "raise sandbox.memory, or set LOCKSTEP_PYTHON to another interpreter"
		if os.Geteuid() == 0 {
			advice = "under root the sandbox runs as the user nobody, who must be able to read that environment"
		}
		return fmt.Errorf("%s does not run in the sandbox: %w: %s", b.python, err, advice)
	}
	return nil
}

func (b *bubblewrap) try(ctx context.Context, argv ...string) error {
	box, err := b.open(ctx, nil)
	if err != nil {
		return err
	}
	_, err = capture(box.CommandContext(ctx, argv...))
	return errors.Join(err, box.Close())
}

// namespaceAdvice names the kernel setting, of those in the folder, that keeps namespaces from us.
func namespaceAdvice(settings string) string {
	for _, s := range []struct{ name, off, advice string }{
		{"user/max_user_namespaces", "0", "User namespaces are off: run `sudo sysctl user.max_user_namespaces=15000`"},
		{"kernel/unprivileged_userns_clone", "0", "User namespaces are off: run `sudo sysctl kernel.unprivileged_userns_clone=1`"},
		{"kernel/apparmor_restrict_unprivileged_userns", "1", "AppArmor restricts user namespaces: give bwrap a profile " +
			"that allows them, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"},
	} {
		if value, err := os.ReadFile(filepath.Join(settings, s.name)); err == nil && strings.TrimSpace(string(value)) == s.off {
			return s.advice
		}
	}
	return "It needs user namespaces, which a container has only if it was started with --privileged or the like"
}
