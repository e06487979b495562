package python

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"lockstep/internal/harness"
	"lockstep/internal/project"
	"lockstep/internal/pyenv"
	"lockstep/internal/worker"
)

//go:embed outline.py
var outlineProgram string

// outline describes and checks a class by parsing its file.
func (p *plugin) outline(ctx context.Context, class worker.Class) error {
	status, err := pyenv.Check(ctx, p.dir)
	if err != nil {
		return err
	}
	folder, err := filepath.Abs(p.dir)
	if err != nil {
		return err
	}
	question, err := json.Marshal(map[string]any{"class": class, "file": class.File, "folder": folder, "pending": status.Pending})
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, status.Python, "-B", "-c", outlineProgram)
	command.Dir = "/" // which is importable, so it must not be the project's folder
	command.Stdin = bytes.NewReader(question)
	answer, err := command.Output()
	var found struct {
		description
		Certain  bool
		Problems []struct{ Position, Text string }
	}
	if err == nil {
		err = json.Unmarshal(answer[bytes.LastIndexByte(answer, '\n')+1:], &found)
	}
	if err != nil {
		return fmt.Errorf("%s could not check %s, and must be Python 3.9 or later: %w", status.Python, p.name, err)
	}
	p.description = found.description
	var problems project.Problems
	for _, problem := range found.Problems {
		problems.Add(inProject(p.dir, problem.Position), errors.New(problem.Text))
	}
	// The check looks for the project's own modules beside the file only.
	if class.Module == "" && !status.Pending && filepath.Dir(class.File) == "." {
		harness.CheckPackages(ctx, status.Python, inProject(p.dir, class.File), &problems)
	}
	if !found.Certain && problems.Err() == nil {
		_, _ = fmt.Fprintf(p.output, "%s is checked in full once it runs\n", p.name)
	}
	return problems.Err()
}
