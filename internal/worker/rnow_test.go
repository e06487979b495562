//go:build rnow

package worker

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lockstep/internal/pyenv"
)

// math-verify limits its time with SIGALRM, and so fails on any thread but the main one.
const mathRewards = header + `from math_verify import parse, verify
@reward
def plain(args: RewardArgs, messages: list) -> float:
    return float(verify(parse("$1/2$"), parse(get_response(messages))))
@reward
async def awaited(args: RewardArgs, messages: list) -> float:
    await asyncio.sleep(0)
    return plain(args, messages)
`

func TestRnowMathVerifyFromRequirements(t *testing.T) {
	tools := os.Getenv("LOCKSTEP_RNOW_PYTHON")
	if tools == "" {
		t.Fatal("LOCKSTEP_RNOW_PYTHON must name a Python with uv beside it")
	}
	for _, installer := range []string{"uv", "pip"} {
		t.Run(installer, func(t *testing.T) {
			dir, bin := writeProject(t, mathRewards), t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, pyenv.File), []byte("math-verify==0.5.0\n"), 0o666))
			must(t, os.Symlink(tools, filepath.Join(bin, "python3")))
			if installer == "uv" {
				must(t, os.Symlink(filepath.Join(filepath.Dir(tools), "uv"), filepath.Join(bin, "uv")))
			}
			t.Setenv("PATH", bin)
			t.Setenv("XDG_CACHE_HOME", t.TempDir())
			t.Setenv("LOCKSTEP_PYTHON", "")
			var log bytes.Buffer
			python, err := pyenv.Prepare(t.Context(), dir, &log)
			must(t, err)
			if !strings.Contains(log.String(), "with "+installer) {
				t.Errorf("the log is %q", &log)
			}
			pool := start(t, Options{Dir: dir, Python: python})
			for _, name := range []string{"plain", "awaited"} {
				wantScore(t, pool, name, `so $\boxed{0.5}$`, 1)
				wantScore(t, pool, name, `so $\boxed{0.6}$`, 0)
			}
		})
	}
}
