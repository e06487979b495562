package run

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"lockstep/internal/hub"
	"lockstep/internal/runs"
	"lockstep/internal/staging"
	"lockstep/lora"
	"lockstep/model"
)

// ExportOptions says what to make of a run's adapter.
type ExportOptions struct {
	Output    string // "" is a folder in the working directory, named after the model
	Merge     bool
	Archive   bool      // also put a tar file of the adapter into the folder
	Model     string    // replaces the run's model, if that has moved
	Downloads io.Writer // for their progress
}

// Export writes a run's adapter to a new folder, alone or merged into its model, and returns that folder.
func Export(ctx context.Context, name string, o ExportOptions) (string, error) {
	result, err := runs.FindListed(".", name)
	if err != nil {
		return "", err
	}
	o.Output = cmp.Or(o.Output, defaultExport(result))
	if err := runs.CheckUnused(o.Output); err != nil {
		return "", err
	}
	if !o.Merge {
		return o.Output, copyAdapter(result.Adapter, o)
	}
	base := result.Model
	// A remote run fetched no weights into that folder.
	if _, err := os.Stat(result.Manifest.ModelDir); err == nil && result.Manifest.Device != remoteKind {
		base = result.Manifest.ModelDir
	}
	modelDir, err := hub.Resolve(ctx, cmp.Or(o.Model, base), hub.Options{Progress: o.Downloads})
	if err != nil {
		return "", fmt.Errorf("%w; if the run's model has moved, name it with --model", err)
	}
	return o.Output, merge(o.Output, modelDir, result.Manifest.Config.Model.Quantize, result.Adapter)
}

// defaultExport returns model.name or else the run's folder's name, with _ for what rnow replaces so.
func defaultExport(r runs.Result) string {
	folder, _ := filepath.Abs(r.Folder)
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) || c == '-' {
			return c
		}
		return '_'
	}, cmp.Or(r.Manifest.Config.Model.Name, filepath.Base(folder)))
}

func copyAdapter(adapter string, o ExportOptions) error {
	output, err := filepath.Abs(o.Output)
	if err != nil {
		return err
	}
	return staging.Folder(output, func(temporary string) error {
		if err := os.CopyFS(temporary, os.DirFS(adapter)); err != nil || !o.Archive {
			return err
		}
		file, err := os.Create(filepath.Join(temporary, filepath.Base(output)+".tar"))
		if err != nil {
			return err
		}
		archive := tar.NewWriter(file)
		return errors.Join(archive.AddFS(os.DirFS(adapter)), archive.Close(), file.Close())
	})
}

func merge(dst, modelDir, quantize, adapter string) error {
	config, err := model.ReadConfig(modelDir)
	if err != nil {
		return err
	}
	weights, err := lora.Read(adapter, config.Sites())
	if err != nil {
		return err
	}
	return model.Merge(dst, modelDir, quantize, weights)
}
