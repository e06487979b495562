package run

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"lockstep/internal/team"
)

// shareFolder copies the adapter and any optimizer in rank 0's folder to the folder that each other rank names.
func shareFolder(ctx context.Context, ranks *team.Team, folder string) (err error) {
	if ranks == nil {
		return nil
	}
	var names []string
	if ranks.Leads() {
		if names, err = tensorFiles(folder); err != nil {
			return err
		}
	}
	if names, err = team.Announce(ctx, ranks, names); err != nil {
		return err
	}
	for _, name := range names {
		if err := shareFile(ctx, ranks, folder, name); err != nil {
			return err
		}
	}
	return nil
}

// tensorFiles leaves out whatever else a folder holds, which may be a whole model.
func tensorFiles(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && (strings.HasPrefix(name, "adapter_") || name == "optimizer.safetensors") {
			names = append(names, name)
		}
	}
	return names, err
}

func shareFile(ctx context.Context, ranks *team.Team, folder, name string) (err error) {
	var data []byte
	if ranks.Leads() {
		if data, err = os.ReadFile(filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	if data, err = ranks.Broadcast(ctx, data); err != nil || ranks.Leads() {
		return err
	}
	return writeInto(folder, name, data)
}

// gatherEvents moves the event files in the folder that each other rank names to rank 0's.
func (j *Job) gatherEvents(ctx context.Context, folder string) error {
	if j.team == nil || folder == "" || !j.Config.Env.Events {
		return nil
	}
	all, err := team.Gather(ctx, j.team, func(context.Context) (map[string][]byte, error) {
		if j.team.Leads() {
			return map[string][]byte{}, nil
		}
		defer discard(folder)
		return readFiles(folder)
	})
	if err != nil || !j.team.Leads() {
		return err
	}
	for _, files := range all {
		for name, data := range files {
			if err := writeInto(folder, name, data); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFiles returns the files of a folder that need not exist, by name.
func readFiles(folder string) (map[string][]byte, error) {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		if files[entry.Name()], err = os.ReadFile(filepath.Join(folder, entry.Name())); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func writeInto(folder, name string, data []byte) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, filepath.Base(name)), data, 0o666)
}
