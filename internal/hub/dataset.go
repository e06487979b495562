package hub

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
)

// DatasetFiles returns the paths of files from one revision of a data set, named as owner/name: the
// newest of its main branch, or the cached one if the hub cannot be asked. progress is as in Options.
func DatasetFiles(ctx context.Context, name string, files []string, progress io.Writer) ([]string, error) {
	s, err := readSettings()
	if err != nil {
		return nil, err
	}
	if progress == nil {
		progress = io.Discard
	}
	d := &downloader{
		client:  newClient(s, "datasets/"+name),
		cache:   newCache(s.cacheDir, "datasets", name),
		options: Options{Progress: progress},
	}
	defer d.client.http.CloseIdleConnections()
	cached, usable := d.cache.currentFiles(files)
	if s.offline {
		if !usable {
			return nil, fmt.Errorf("data set %s is not in the cache %s, and HF_HUB_OFFLINE forbids downloading it", name, s.cacheDir)
		}
		return cached, nil
	}

	d.client.impatient = usable
	err = d.updateFiles(ctx, files)
	switch {
	case err == nil:
		paths, _ := d.cache.currentFiles(files)
		return paths, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !usable:
		return nil, fmt.Errorf("cannot get the data set %s from %s: %w", name, s.endpoint.Host, err)
	}
	_, _ = fmt.Fprintf(progress, "Using the cached copy of %s, which could not be checked for updates: %v\n", name, err)
	return cached, nil
}

// updateFiles fetches files of the newest revision, and then makes that the cached one.
func (d *downloader) updateFiles(ctx context.Context, files []string) error {
	first, err := d.client.describe(ctx, "main", files[0])
	if err != nil {
		return fmt.Errorf("%s: %w", files[0], err)
	}
	if err := d.install(ctx, first); err != nil {
		return err
	}
	for _, name := range files[1:] {
		if err := d.fetch(ctx, first.commit, name); err != nil {
			return err
		}
	}
	return d.cache.setCurrent(first.commit)
}

// currentFiles returns where the cached revision keeps files, and whether it has them all.
func (c cache) currentFiles(files []string) (paths []string, complete bool) {
	commit := c.currentCommit()
	complete = idPattern.MatchString(commit)
	for _, name := range files {
		path := filepath.Join(c.snapshot(commit), name)
		paths = append(paths, path)
		complete = complete && isFile(path)
	}
	return paths, complete
}
