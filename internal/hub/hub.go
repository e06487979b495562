package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"lockstep/internal/safetensors"
)

// Options adjusts Resolve. The environment gives the rest: see readSettings.
type Options struct {
	// SkipWeights fetches only the config, the tokenizer and the chat template.
	SkipWeights bool
	// Progress, which may be nil, gets a bar if it is a terminal and plain lines otherwise.
	Progress io.Writer
	// Approve, which may be nil, is given the folder when all but the weights is there. Its error is Resolve's.
	// Its last call is for the folder that is returned.
	Approve func(dir string) error
}

func (o Options) approve(dir string) error {
	if o.Approve == nil {
		return nil
	}
	return o.Approve(dir)
}

const (
	configFile    = "config.json"
	tokenizerFile = "tokenizer.json"
)

// optionalFiles returns the small files that are fetched if the model has them.
func optionalFiles() []string {
	return []string{
		"generation_config.json", tokenizerFile, "tokenizer_config.json", "special_tokens_map.json",
		"chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
	}
}

var namePattern = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)

// IsName reports whether name has the form owner/name, and is no file or folder.
func IsName(name string) bool {
	_, err := os.Stat(name)
	return err != nil && namePattern.MatchString(name) && !strings.Contains(name, "--")
}

// Resolve returns nameOrFolder if it is a folder. Otherwise it takes it as owner/name, brings the cached
// copy of that model's main branch up to date, and returns its folder. If the hub cannot be asked, a
// cached copy is used as it is.
func Resolve(ctx context.Context, nameOrFolder string, o Options) (dir string, err error) {
	info, err := os.Stat(nameOrFolder)
	switch {
	case err == nil && info.IsDir():
		return nameOrFolder, o.approve(nameOrFolder)
	case err == nil:
		return "", fmt.Errorf("model %q is a file: give the folder that holds %s and the safetensors weights", nameOrFolder, configFile)
	case !IsName(nameOrFolder):
		return "", fmt.Errorf("model %q is neither a folder (%w) nor a Hugging Face name of the form owner/name",
			nameOrFolder, errors.Unwrap(err))
	}
	s, err := readSettings()
	if err != nil {
		return "", err
	}
	return resolveName(ctx, nameOrFolder, s, o)
}

func resolveName(ctx context.Context, name string, s settings, o Options) (string, error) {
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	d := &downloader{client: newClient(s, name), cache: newCache(s.cacheDir, "models", name), options: o}
	defer d.client.http.CloseIdleConnections()
	cached, usable := d.cache.current(o.SkipWeights)
	if s.offline {
		if !usable {
			return "", fmt.Errorf("model %s is not a folder and not complete in the cache %s, and HF_HUB_OFFLINE "+
				"forbids downloading it: unset that, or give a folder", name, s.cacheDir)
		}
		return cached, d.accept(cached)
	}

	d.client.impatient = usable
	dir, err := d.update(ctx)
	switch {
	case err == nil:
		return dir, nil
	case d.refusal != nil:
		return "", d.refusal
	case ctx.Err() != nil:
		return "", ctx.Err()
	case !usable:
		return "", fmt.Errorf("model %s: %w", name, err)
	}
	_, _ = fmt.Fprintf(o.Progress, "Using the cached copy of %s, which could not be checked for updates: %v\n", name, err)
	return cached, d.accept(cached)
}

// downloader brings one repository into the cache.
type downloader struct {
	client  *client
	cache   cache
	options Options
	refusal error // of the model itself, for which an older copy is no remedy
}

// accept checks a model's small files, and asks for the caller's approval.
func (d *downloader) accept(dir string) error {
	if d.refusal = checkSmallFiles(dir); d.refusal == nil {
		d.refusal = d.options.approve(dir)
	}
	return d.refusal
}

// update fetches what the cache lacks of the newest revision, and returns that revision's folder.
func (d *downloader) update(ctx context.Context) (string, error) {
	config, err := d.client.describe(ctx, "main", configFile)
	if err != nil {
		return "", d.client.explain(err)
	}
	commit, dir := config.commit, d.cache.snapshot(config.commit)
	if err := d.install(ctx, config); err != nil {
		return "", err
	}
	for _, name := range optionalFiles() {
		if err := d.fetch(ctx, commit, name); err != nil && !errors.Is(err, errNoFile) {
			return "", err
		}
	}
	if err := d.accept(dir); err != nil {
		return "", err
	}
	switch {
	case hasWeights(dir):
	case !d.options.SkipWeights:
		if err := d.fetchWeights(ctx, commit); err != nil {
			return "", err
		}
	default:
		if _, complete := d.cache.current(false); complete {
			return dir, nil // the older revision has weights, and stays the one to fall back on
		}
	}
	return dir, d.cache.setCurrent(commit)
}

func (d *downloader) fetchWeights(ctx context.Context, commit string) error {
	err := d.fetch(ctx, commit, safetensors.ModelFile)
	if !errors.Is(err, errNoFile) {
		return err
	}
	err = d.fetch(ctx, commit, safetensors.IndexFile)
	if errors.Is(err, errNoFile) {
		return fmt.Errorf("it has neither %s nor %s, and other formats (.bin, .gguf) are not read: "+
			"choose a release with safetensors weights", safetensors.ModelFile, safetensors.IndexFile)
	}
	if err != nil {
		return err
	}
	shards, err := safetensors.ModelFiles(d.cache.snapshot(commit))
	if err != nil {
		return err
	}
	for _, name := range shards {
		if err := d.fetch(ctx, commit, name); err != nil {
			return err
		}
	}
	return nil
}

// fetch puts one file into a revision's folder, unless it is there. It wraps errNoFile if there is none.
func (d *downloader) fetch(ctx context.Context, commit, name string) error {
	if isCached(filepath.Join(d.cache.snapshot(commit), name)) {
		return nil
	}
	if d.cache.knownAbsent(commit, name) {
		return fmt.Errorf("%s: %w", name, errNoFile)
	}
	file, err := d.client.describe(ctx, commit, name)
	if refusal, ok := errors.AsType[*statusError](err); ok && refusal.certainlyAbsent {
		d.cache.markAbsent(commit, name)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	file.commit = commit
	return d.install(ctx, file)
}
