package codegrep

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const blobCacheBytes = 128 << 20

// repositoryVariables would point git at another repository, as they do inside a hook.
var repositoryVariables = []string{
	"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES",
}

func gitCommand(ctx context.Context, arguments ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "git", arguments...)
	command.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(repositoryVariables, name)
	})
	command.Env = append(command.Env, "GIT_TERMINAL_PROMPT=0")
	command.Stderr = new(bytes.Buffer)
	command.WaitDelay = time.Second
	return command
}

// explain adds what git said to the error of a command from gitCommand.
func explain(command *exec.Cmd, err error) error {
	if said := strings.TrimSpace(fmt.Sprint(command.Stderr)); said != "" {
		return fmt.Errorf("git: %.500s", said)
	}
	return fmt.Errorf("git: %w", err)
}

// repository is the absolute path of a clone, bare or not. It is only read, and never its working files.
type repository string

// command keeps git from using a repository further up, and from fetching what a partial clone lacks.
func (r repository) command(ctx context.Context, arguments ...string) *exec.Cmd {
	dir := filepath.Clean(string(r))
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	command := gitCommand(ctx, append([]string{"-C", dir, "--no-replace-objects"}, arguments...)...)
	command.Env = append(command.Env, "GIT_CEILING_DIRECTORIES="+filepath.Dir(dir), "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=")
	return command
}

func (r repository) run(ctx context.Context, input string, arguments ...string) ([]byte, error) {
	command := r.command(ctx, arguments...)
	command.Stdin = strings.NewReader(input)
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r, cmp.Or(ctx.Err(), explain(command, err)))
	}
	return output, nil
}

// commit returns the hash of a revision.
func (r repository) commit(ctx context.Context, revision string) (string, error) {
	hash, err := r.run(ctx, "", "rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
	return strings.TrimSpace(string(hash)), err
}

// tree lists a commit's files, without submodules and names that are not UTF-8, which a model could not write.
func (r repository) tree(ctx context.Context, commit string, cache *blobCache) (*tree, error) {
	listing, err := r.run(ctx, "", "ls-tree", "-r", "-z", "--long", "--full-tree", commit+"^{commit}")
	if err != nil {
		return nil, fmt.Errorf("cannot list commit %s, which the clone must have with all its files: %w", commit, err)
	}
	t := &tree{contents: func(ctx context.Context, files []file) ([][]byte, error) { return r.contents(ctx, files, cache) }}
	for entry := range strings.SplitSeq(string(listing), "\x00") {
		about, path, _ := strings.Cut(entry, "\t")
		if fields := strings.Fields(about); len(fields) == 4 && fields[1] == "blob" && utf8.ValidString(path) {
			size, err := strconv.Atoi(fields[3])
			if err != nil {
				return nil, fmt.Errorf("%s lacks the content of %s: clone it without --filter", r, path)
			}
			t.files = append(t.files, file{path, fields[2], size})
		}
	}
	slices.SortFunc(t.files, func(a, b file) int { return cmp.Compare(a.path, b.path) })
	return t, nil
}

func (r repository) contents(ctx context.Context, files []file, cache *blobCache) ([][]byte, error) {
	contents := make([][]byte, len(files))
	var missing []int
	var ids strings.Builder
	for i, f := range files {
		if contents[i] = cache.get(f.id); contents[i] == nil && f.size > 0 {
			missing = append(missing, i)
			ids.WriteString(f.id + "\n")
		}
	}
	if missing == nil {
		return contents, nil
	}
	output, err := r.run(ctx, ids.String(), "cat-file", "--batch=%(objectsize)")
	if err != nil {
		return nil, err
	}
	for _, i := range missing {
		f := files[i]
		rest, found := bytes.CutPrefix(output, fmt.Appendf(nil, "%d\n", f.size))
		if !found || len(rest) <= f.size {
			return nil, fmt.Errorf("the clone lacks the content of %s", f.path)
		}
		contents[i], output = bytes.Clone(rest[:f.size]), rest[f.size+1:]
		cache.put(f.id, contents[i])
	}
	return contents, nil
}

// blobCache spares git the work of a group's many searches, and of nearby commits, which share most of their files.
// It starts afresh when it is full.
type blobCache struct {
	mutex sync.Mutex
	blobs map[string][]byte
	size  int
}

func (c *blobCache) get(id string) []byte {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.blobs[id]
}

func (c *blobCache) put(id string, content []byte) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.blobs == nil || c.size > blobCacheBytes {
		c.blobs, c.size = map[string][]byte{}, 0
	}
	const entryBytes = 128
	c.blobs[strings.Clone(id)] = content // id is a slice of a whole listing
	c.size += len(content) + entryBytes
}
