package codegrep

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxMessageBytes = 4000

// history makes a change of each suitable commit, newest first.
func (r repository) history(ctx context.Context, commit string, maxFiles, limit int) ([]change, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	// The flags overrule what a user's configuration could change.
	command := r.command(running, "log", "--min-parents=1", "--max-parents=1", "--topo-order", "-z", "--raw", "--no-renames",
		"--no-color", "--no-notes", "--no-show-signature", "--encoding=UTF-8", "--format=%H %P%n%B", commit, "--")
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return nil, explain(command, err)
	}
	changes := readLog(output, maxFiles, limit)
	if len(changes) == limit {
		stop()
	}
	if err := command.Wait(); err != nil && len(changes) < limit {
		return nil, fmt.Errorf("%s: %w", r, cmp.Or(ctx.Err(), explain(command, err)))
	}
	if len(changes) == 0 {
		return nil, fmt.Errorf("%s has no commit to make a task of: one with a parent, that changes 1 to %d (env.options.max_files) of its files, "+
			"and whose message does not list them. If the clone is shallow, run `git fetch --unshallow`", r, maxFiles)
	}
	return changes, nil
}

// readLog reads fields that end with NUL: a commit's hashes and message, and then a status and a path for each file.
func readLog(log io.Reader, maxFiles, limit int) []change {
	var changes []change
	var current change
	for reader := bufio.NewReader(log); len(changes) < limit; {
		field, err := reader.ReadString(0)
		field = strings.TrimPrefix(strings.TrimSuffix(field, "\x00"), "\n")
		if err == nil && strings.HasPrefix(field, ":") {
			path, _ := reader.ReadString(0) // the next read meets the same error
			added, submodule := strings.HasPrefix(field, ":000000"), strings.HasPrefix(field, ":160000")
			if !added && !submodule && utf8.ValidString(path) {
				current.Files = append(current.Files, strings.TrimSuffix(path, "\x00"))
			}
			continue
		}
		if current.suits(maxFiles) {
			slices.Sort(current.Files)
			changes = append(changes, current)
		}
		if err != nil {
			break
		}
		hashes, message, _ := strings.Cut(field, "\n")
		hash, parent, _ := strings.Cut(hashes, " ")
		message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "?")
		current = change{ID: fmt.Sprintf("codegrep.%.12s", hash), Commit: parent, Description: strings.TrimSpace(message)}
	}
	return changes
}

// suits reports whether a commit leaves something to find: a message that lists every file is the answer.
func (c change) suits(maxFiles int) bool {
	return c.Description != "" && len(c.Files) <= maxFiles &&
		slices.ContainsFunc(c.Files, func(path string) bool { return !strings.Contains(c.Description, path) })
}
