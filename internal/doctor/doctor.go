package doctor

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"lockstep/internal/console"
	"lockstep/internal/pyenv"
	"lockstep/kernels"
	"lockstep/kernels/kerneltest"
)

// Opener opens the device of a kind: "cpu", "cuda" or "auto".
type Opener func(kind string) (kernels.Backend, error)

// Run describes the machine and tests the device of the given kind. It fails if that device cannot be
// opened or a kernel is wrong; a missing GPU or Python is only reported.
func Run(ctx context.Context, open Opener, kind string, out io.Writer, log *console.Console) error {
	report := console.New(out)
	report.Printf("system     %s/%s, %s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.Version(), runtime.NumCPU())
	report.Printf("cpu        %s", describeDevice(open, "cpu"))
	report.Printf("cuda       %s", describeDevice(open, "cuda"))
	report.Printf("python     %s", describePython(ctx))

	checks := kerneltest.Checks(kerneltest.Quick)
	tested, failures, err := selfTest(ctx, open, kind, checks, log)
	if err != nil {
		return err
	}
	report.Printf("self-test  %d of %d kernel checks passed on %s", len(checks)-len(failures), len(checks), tested)
	for _, failure := range failures {
		report.Printf("  FAILED %s", failure)
	}
	if len(failures) > 0 {
		return fmt.Errorf("the self-test failed: do not trust results from %s", tested)
	}
	return nil
}

func describeDevice(open Opener, kind string) string {
	device, err := open(kind)
	if err != nil {
		return fmt.Sprintf("not available: %v", err)
	}
	info := device.Info()
	if err := device.Close(); err != nil {
		return fmt.Sprintf("%s, which failed: %v", info.Name, err)
	}
	return fmt.Sprintf("%s (%s), %.1f GiB free", info.Name, info.Detail, float64(info.Free)/(1<<30))
}

func describePython(ctx context.Context) string {
	path, err := pyenv.FindPython(".")
	if err != nil {
		return fmt.Sprintf("not available, and needed only for rewards.py: %v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	version, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return fmt.Sprintf("%s does not run: %v", path, err)
	}
	return fmt.Sprintf("%s (%s)", path, strings.TrimSpace(string(version)))
}

// selfTest returns the kind of device that it tested, and a line for each check that failed.
func selfTest(ctx context.Context, open Opener, kind string, checks []kerneltest.Check, log *console.Console) (string, []string, error) {
	device, err := open(kind)
	if err != nil {
		return "", nil, err
	}
	kind = device.Info().Kind
	progress := log.Start("self-test", len(checks), 15*time.Second)
	defer progress.Close()
	var failures []string
	for i, check := range checks {
		if ctx.Err() != nil {
			_ = device.Close()
			return kind, nil, ctx.Err()
		}
		if err := check.Run(device); err != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", check.Name, err))
			// A device's first failure sticks, and Close would only repeat it.
			_ = device.Close()
			if device, err = open(kind); err != nil {
				return kind, nil, fmt.Errorf("reopening the device after %s: %w", failures[len(failures)-1], err)
			}
		}
		progress.Update(i + 1)
	}
	return kind, failures, device.Close()
}
