package cuda

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/cuda/driver"
)

const (
	ncclLibrary = "libnccl.so.2"
	ncclAdvice  = "run `pip install nvidia-nccl-cu12`, install NVIDIA's libnccl2 package, or set LOCKSTEP_NCCL to the library's path"
)

// loadNCCL loads the first library that will do.
func loadNCCL() (*driver.NCCL, error) {
	// Since 2.22, NCCL takes the memory of each algorithm at its first use, when the engine would have left it none.
	const lazy = "NCCL_RUNTIME_CONNECT"
	if os.Getenv(lazy) == "" {
		if err := os.Setenv(lazy, "0"); err != nil {
			return nil, err
		}
	}
	var reasons []string
	for _, path := range ncclPaths() {
		library, err := driver.LoadNCCL(path)
		if err == nil {
			return library, nil
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("several GPUs need NCCL 2.19.3 or later (%s): %s", strings.Join(reasons, "; "), ncclAdvice)
}

// ncclPaths returns the library that the user names, or else the system's and those that came with Python packages.
func ncclPaths() []string {
	if path := os.Getenv("LOCKSTEP_NCCL"); path != "" {
		return []string{path}
	}
	paths := []string{ncclLibrary}
	for _, prefix := range pythonPrefixes() {
		for _, folder := range []string{"lib*/python3*/*-packages/nvidia/nccl/lib", "lib"} {
			found, _ := fs.Glob(os.DirFS(prefix), folder+"/"+ncclLibrary) // fails only on a bad pattern
			for _, name := range found {
				paths = append(paths, filepath.Join(prefix, name))
			}
		}
	}
	return paths
}

// pythonPrefixes returns the folders under which pip and conda install.
func pythonPrefixes() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if python, err := exec.LookPath("python3"); err == nil {
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(python)))
	}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	return slices.DeleteFunc(append(prefixes, "/usr/local"), func(prefix string) bool { return prefix == "" })
}
