package run

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"lockstep/internal/hub"
	"lockstep/internal/staging"
	"lockstep/lora"
	"lockstep/model"
)

// ExportOptions says what to make of a run's adapter.
type ExportOptions struct {
	Output    string
	Merge     bool
	Model     string    // replaces the run's model, if that has moved
	Downloads io.Writer // for their progress
}

// Export writes the adapter of the run in dir to a new folder, alone or merged into its model.
func Export(ctx context.Context, dir string, o ExportOptions) error {
	m, err := readManifest(dir)
	if err != nil {
		return err
	}
	adapter := filepath.Join(dir, adapterDir)
	if _, err := os.Stat(adapter); err != nil {
		return fmt.Errorf("the run has no final adapter, because it is still running or was killed; "+
			"any that trainer.save_step saved are in %s: %w", filepath.Join(dir, checkpointsDir), err)
	}
	if err := checkUnused(o.Output); err != nil {
		return err
	}
	if !o.Merge {
		return staging.Folder(o.Output, func(temporary string) error { return os.CopyFS(temporary, os.DirFS(adapter)) })
	}
	name := m.Model
	if _, err := os.Stat(m.ModelDir); err == nil {
		name = m.ModelDir
	}
	modelDir, err := hub.Resolve(ctx, cmp.Or(o.Model, name), hub.Options{Progress: o.Downloads})
	if err != nil {
		return fmt.Errorf("%w; if the run's model has moved, name it with --model", err)
	}
	return merge(o.Output, modelDir, adapter)
}

func merge(dst, modelDir, adapter string) error {
	config, err := model.ReadConfig(modelDir)
	if err != nil {
		return err
	}
	weights, err := lora.Read(adapter, config.Sites())
	if err != nil {
		return err
	}
	return model.Merge(dst, modelDir, weights)
}
