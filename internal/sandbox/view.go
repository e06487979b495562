package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A view is what a bubblewrap box sees of this machine, all of it read-only: for each path, the
// options that put it there.
type view map[string][]string

// systemView has the programs and libraries. Of /etc, which holds keys and passwords too, it has only
// what they need to run.
func systemView() view {
	v := view{}
	for _, path := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"} {
		if target, err := os.Readlink(path); err == nil {
			v[path] = []string{"--symlink", target, path}
		} else {
			v.show(path)
		}
	}
	for _, pattern := range []string{"alternatives", "ld.so.cache", "localtime", "fonts", "java-*", "mime.types", "os-release"} {
		paths, _ := filepath.Glob("/etc/" + pattern) // the patterns are well formed
		for _, path := range paths {
			v.show(path)
		}
	}
	return v
}

func (v view) show(path string) {
	if _, err := os.Stat(path); err == nil && !v.shows(path) {
		v[path] = []string{"--ro-bind", path, path}
	}
}

// shows reports whether path is visible already.
func (v view) shows(path string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if options, found := v[path]; found {
			return options[0] != "--tmpfs"
		}
	}
	return false
}

// hide covers a folder that lies in a visible one, as a project in /usr/src/app does.
func (v view) hide(folder string) {
	if folder, err := filepath.EvalSymlinks(folder); err == nil && v.shows(filepath.Dir(folder)) {
		v[folder] = []string{"--tmpfs", folder}
	}
}

const describePython = `import json, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix]))`

// showPython adds an interpreter's environment, and returns the interpreter's path without any shim.
func (v view) showPython(ctx context.Context, python string) (string, error) {
	output, err := capture(detached(ctx, python, "-I", "-c", describePython))
	if err != nil {
		return "", fmt.Errorf("%s does not run: %w", python, err)
	}
	var paths [3]string
	if err := json.Unmarshal([]byte(output[strings.LastIndexByte(output, '\n')+1:]), &paths); err != nil {
		return "", fmt.Errorf("%s did not say where it is installed: %w", python, err)
	}
	executable := paths[0]
	binary, err := filepath.EvalSymlinks(executable)
	if err != nil {
		return "", err
	}
	// A prefix may be the project's folder or the home folder, so only Python's parts of it are shown.
	for _, prefix := range []string{paths[1], paths[2], filepath.Dir(filepath.Dir(binary))} {
		for _, part := range []string{"bin", "lib", "lib64", "pyvenv.cfg"} {
			v.show(filepath.Join(prefix, part))
		}
	}
	v.show(binary)
	v.showLinks(executable, binary)
	return executable, nil
}

// showLinks adds the links that lead from path to binary through folders that are not visible.
func (v view) showLinks(path, binary string) {
	for {
		if !v.shows(path) {
			v[path] = []string{"--symlink", binary, path}
			return
		}
		target, err := os.Readlink(path)
		if err != nil {
			return
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path = filepath.Clean(target)
	}
}

// options lists folders before what they hold.
func (v view) options() []string {
	var options, covers []string
	for _, path := range slices.Sorted(maps.Keys(v)) {
		// bubblewrap would make missing parents for their owner alone.
		if parent := filepath.Dir(path); !v.shows(parent) && parent != "/" {
			options = append(options, "--dir", parent)
		}
		options = append(options, v[path]...)
		if v[path][0] == "--tmpfs" {
			covers = append(covers, "--remount-ro", path)
		}
	}
	return append(options, covers...)
}
