package outline

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	api "lockstep/internal/worker/python"
)

// Outline is what importing a project's files would register.
type Outline struct {
	Rewards  Functions
	Tools    Functions
	Problems []Problem // reasons to refuse the project
	Warnings []Problem // probable mistakes, with which it still runs
}

// Problem is something wrong at one place.
type Problem struct {
	Position string // like "rewards.py:12", or a file's name alone
	Text     string
}

func (p Problem) String() string { return p.Position + ": " + p.Text }

// Functions are the rewards, or the tools, of a project.
type Functions struct {
	List     []Function // in the order of definition
	Complete bool       // false if running the code may register more
	Imported []string   // names taken from installed packages, which may have marked them: not to be called unknown
}

// Function describes a function marked with @reward or @tool.
type Function struct {
	Name         string
	Position     string
	Precondition bool
	Sandbox      bool
	Timeout      float64         // seconds; 0 if the decorator sets none, or computes it
	Description  string          // of a tool
	Parameters   json.RawMessage // a tool's JSON schema
	Exact        bool            // false if an option, a hint or its being defined at all is a guess
}

const program = `
import json, sys, types
if sys.hexversion < 0x03090000:
    sys.exit("it is older than Python 3.9")
for name, source in json.load(sys.stdin.buffer):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, "<" + name + ">", "exec"), vars(module))
sys.modules["lockstep_api"].install()
json.dump(sys.modules["lockstep_outline"].read_project(*sys.argv[1:]), sys.stdout)
`

// Read outlines the project's rewards.py, if it has one, and toolsFile, unless that is "". Without
// either it does not start python. It fails only if python does: the project's faults are Problems.
func Read(ctx context.Context, python, projectDir, toolsFile string) (*Outline, error) {
	rewardsPath, toolsPath := filepath.Join(projectDir, "rewards.py"), ""
	if _, err := os.Lstat(rewardsPath); errors.Is(err, fs.ErrNotExist) {
		rewardsPath = ""
	}
	if toolsFile != "" {
		toolsPath = filepath.Join(projectDir, toolsFile)
	}
	if rewardsPath == "" && toolsPath == "" {
		return &Outline{Rewards: Functions{Complete: true}, Tools: Functions{Complete: true}}, nil
	}
	modules, err := json.Marshal(api.API())
	if err != nil {
		return nil, err
	}
	// -I and -S leave the working directory, PYTHONPATH and the .pth files of site-packages unread.
	command := exec.CommandContext(ctx, python, "-I", "-S", "-B", "-c", program, rewardsPath, toolsPath)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = bytes.NewReader(modules), &stderr
	output, err := command.Output()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	outline := &Outline{}
	if err == nil {
		err = json.Unmarshal(output, outline)
	}
	if err != nil {
		return nil, fmt.Errorf("%s could not check the project's Python files: %w: %s", python, err, lastLine(stderr.Bytes()))
	}
	return outline, nil
}

func lastLine(text []byte) []byte {
	text = bytes.TrimSpace(text)
	return text[bytes.LastIndexByte(text, '\n')+1:]
}
