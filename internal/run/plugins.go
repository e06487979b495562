package run

import (
	"context"
	"fmt"
	"strings"

	"lockstep/internal/envs"
	"lockstep/internal/envs/codegrep"
	"lockstep/internal/envs/numbersearch"
	"lockstep/internal/envs/python"
	"lockstep/internal/envs/textcraft"
	"lockstep/internal/project"
)

func (j *Job) openPlugin(ctx context.Context, o envs.Options) (envs.Plugin, error) {
	name := j.Config.Env.Name
	switch {
	case name == "number-search":
		return numbersearch.Open(ctx, o)
	case name == "textcraft", name == "textcraft-synth":
		return textcraft.Open(ctx, o)
	case name == "codegrep":
		return codegrep.Open(ctx, o)
	case python.IsName(name):
		return python.Open(ctx, name, o)
	}
	bundled := []string{"number-search", "textcraft", "codegrep"}
	return nil, fmt.Errorf("none has that name (the nearest is %s): use %s, FILE.py:Class or package.module:Class",
		project.Nearest(name, bundled), strings.Join(bundled, ", "))
}
