package run

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"lockstep/internal/runs"
	"lockstep/lora"
)

// inputAdapter is the folder of a run's copy of the adapter of its "model" or "teacher".
func inputAdapter(runFolder, role string) string {
	return filepath.Join(runFolder, runs.InputsDir, role)
}

// copyInputAdapters keeps the run resumable when the run that they came from goes on, and replaces or prunes them.
func (t *training) copyInputAdapters() error {
	if err := keepAdapter(t.loaded, t.Config.Model.Adapter, inputAdapter(t.run.Folder, "model"), t.manifest.Model); err != nil || t.teacher == nil {
		return err
	}
	base, err := runs.PortableName(t.teacher.name)
	if err != nil {
		return err
	}
	return keepAdapter(t.teacher.adapter, t.Config.Teacher.Adapter, inputAdapter(t.run.Folder, "teacher"), base)
}

func keepAdapter(adapter *lora.Weights, source, dir, base string) error {
	if _, err := os.Stat(dir); err == nil || adapter == nil {
		return nil
	}
	var from *origin
	if o, err := readOrigin(source); err == nil { // only a service's adapter has one
		from = &o
	}
	if err := writeAdapter(dir, base, adapter, from); err != nil {
		return fmt.Errorf("keeping a copy of an adapter in %s: %w", dir, err)
	}
	return nil
}

// inputAdapterAdvice returns a line on how to resume with the run's own copy of a role's adapter, or "" if it has none.
func (j *Job) inputAdapterAdvice(role string) string {
	dir := inputAdapter(j.folder(j.target.Output, j.modelIndex), role)
	if _, err := os.Stat(dir); err != nil || !j.target.Resume {
		return ""
	}
	return fmt.Sprintf("\n  the run kept the adapter that it began with: add %s.adapter=%s, with its base as %s.path", role, dir, role)
}

// holdsOnlyAdapter is false for a folder to which somebody has added files.
func holdsOnlyAdapter(dir string) bool {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != "adapter_config.json" && entry.Name() != "adapter_model.safetensors" && entry.Name() != originFile {
			return false
		}
	}
	return err == nil
}

// shapesAdapter reports whether a setting is one that a starting adapter replaces.
func shapesAdapter(key string) bool {
	return strings.HasPrefix(key, "model.qlora_") || key == "model.lora_targets"
}
