package wandb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"lockstep/internal/project"
	"lockstep/internal/pyenv"
)

const probeTimeout = 10 * time.Second

// Mode returns online, offline, or "" if nothing is to be logged. WANDB_MODE can only make a run send less.
func Mode(settings project.WandB) string {
	switch wish := strings.ToLower(strings.TrimSpace(os.Getenv("WANDB_MODE"))); {
	case settings.Mode == "", settings.Mode == project.WandBDisabled, wish == project.WandBDisabled:
		return ""
	case wish == project.WandBOffline, wish == "dryrun": // its older name
		return project.WandBOffline
	}
	return settings.Mode
}

// Check says why a run would not find the package. It installs and imports nothing.
func Check(ctx context.Context, projectDir string) error {
	status, err := pyenv.Check(ctx, projectDir)
	if err != nil || status.Pending && pyenv.Requires(projectDir, "wandb") {
		return err
	}
	_, err = choose(ctx, projectDir, status.Python)
	return err
}

// FindPython returns an interpreter that has the package, after installing the project's requirements if they list it.
func FindPython(ctx context.Context, projectDir string, log io.Writer) (string, error) {
	status, err := pyenv.Check(ctx, projectDir)
	if err == nil && pyenv.Requires(projectDir, "wandb") {
		status.Python, err = pyenv.Prepare(ctx, projectDir, log)
	}
	if err != nil {
		return "", err
	}
	return choose(ctx, projectDir, status.Python)
}

// choose also tries the Python outside the environment of requirements.txt, as the worker needs nothing else from it.
func choose(ctx context.Context, projectDir, python string) (string, error) {
	if hasPackage(ctx, python) {
		return python, nil
	}
	outer, err := pyenv.FindPython(projectDir)
	if err == nil && outer != python && hasPackage(ctx, outer) {
		return outer, nil
	}
	return "", errors.Join(err, fmt.Errorf("the wandb package is not installed: run `%s -m pip install wandb`, or list it in %s", outer, pyenv.File))
}

// hasPackage is not fooled by the folders named wandb that W&B leaves in projects, which have no origin.
func hasPackage(ctx context.Context, python string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, python, "-c", `import importlib.util as u, sys; sys.exit(not getattr(u.find_spec("wandb"), "origin", None))`)
	cmd.Dir = "/"
	return cmd.Run() == nil
}
