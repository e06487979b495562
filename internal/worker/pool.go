package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"lockstep/internal/pyenv"
	"lockstep/internal/secret"
)

// File is the name of the file in a project that defines rewards.
const File = "rewards.py"

// MaxResultBytes limits the JSON of what a tool returns. A larger result is an error.
const MaxResultBytes = 4 << 20

var errClosed = errors.New("the Python workers have been stopped")

// A Launcher returns a command, not yet started, that runs argv inside a sandbox. Only its standard
// streams need to reach there.
type Launcher func(argv ...string) *exec.Cmd

// Options configures a Pool.
type Options struct {
	Dir         string            // the project's folder: outside a sandbox, the working directory, and importable
	Python      string            // "" means pyenv.FindPython's, or with Launch, python3
	ToolsFile   string            // a name in Dir, or "" for no tools
	SkipRewards bool              // leaves rewards.py unread
	Timeout     time.Duration     // for a reward whose decorator sets none; 0 means a minute
	ToolTimeout time.Duration     // likewise for a tool
	Secrets     map[string]string // args.secrets, and defaults for the environment
	Output      io.Writer         // receives what the code prints; nil discards it
	Blanker     *secret.Blanker   // hides secrets in what the code prints; may be nil
	Size        int               // the most workers for rewards; 0 means one a core, from 4 to 16
	Launch      Launcher          // nil runs the workers unconfined
}

// Function describes a function marked with @reward.
type Function struct {
	Precondition bool    `json:"precondition"`
	Sandbox      bool    `json:"sandbox"`
	Timeout      float64 `json:"timeout"`  // seconds; 0 if the decorator sets none
	Position     string  `json:"position"` // like "rewards.py:12"
}

// Tool describes a function marked with @tool.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"` // a JSON schema
	Sandbox     bool            `json:"sandbox"`
	Timeout     float64         `json:"timeout"`  // seconds; 0 if the decorator sets none
	Position    string          `json:"position"` // like "tools.py:12"
}

// Call is one reward function applied to one conversation.
type Call struct {
	Name      string          `json:"-"`
	Messages  json.RawMessage `json:"messages"`  // a list
	Metadata  json.RawMessage `json:"metadata"`  // an object, or nil
	Variables json.RawMessage `json:"variables"` // likewise
}

// ToolCall is one use of a tool.
type ToolCall struct {
	Name      string          `json:"-"`
	Arguments json.RawMessage `json:"arguments"` // as the model wrote them
	Metadata  json.RawMessage `json:"metadata"`  // an object, or nil
}

// code is what Start learns about a project. The pools of its sandboxes share it.
type code struct {
	rewardsSource, toolsSource []byte
	functions                  map[string]Function
	tools                      []Tool
	warned                     sync.Map // the warnings that have been printed
}

// Pool starts workers as calls need them. It is safe for concurrent use.
type Pool struct {
	options              Options
	code                 *code
	rewardCrew, toolCrew *crew

	life      context.Context // ends at Close
	end       context.CancelCauseFunc
	launching sync.RWMutex // keeps a process from starting while life ends
	running   sync.WaitGroup
}

// Start imports the project's rewards.py, if it has one, and its tools, each in a first worker.
func Start(ctx context.Context, o Options) (*Pool, error) {
	c, err := readCode(o)
	if err != nil {
		return nil, err
	}
	if o.Python == "" && o.Launch == nil {
		if o.Python, err = pyenv.FindPython(o.Dir); err != nil {
			return nil, err
		}
	}
	o.Output = SharedOutput(o.Output)
	p := newPool(o, c)
	var rewards, tools reply
	var rewardsErr, toolsErr error
	var importing sync.WaitGroup
	if c.rewardsSource != nil {
		importing.Go(func() { rewards, rewardsErr = p.rewardCrew.hire(ctx) })
	}
	if c.toolsSource != nil {
		importing.Go(func() { tools, toolsErr = p.toolCrew.hire(ctx) })
	}
	importing.Wait()
	if err := errors.Join(rewardsErr, toolsErr); err != nil {
		p.Close()
		return nil, err
	}
	c.functions, c.tools = rewards.Rewards, tools.Tools
	return p, nil
}

func readCode(o Options) (c *code, err error) {
	c = &code{}
	if !o.SkipRewards {
		c.rewardsSource, err = os.ReadFile(filepath.Join(o.Dir, File))
		if _, absent := os.Lstat(filepath.Join(o.Dir, File)); err != nil && !errors.Is(absent, fs.ErrNotExist) {
			return nil, err
		}
	}
	if o.ToolsFile != "" {
		if c.toolsSource, err = os.ReadFile(filepath.Join(o.Dir, o.ToolsFile)); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func newPool(o Options, c *code) *Pool {
	o.Python = cmp.Or(o.Python, "python3")
	o.Timeout, o.ToolTimeout = cmp.Or(o.Timeout, time.Minute), cmp.Or(o.ToolTimeout, time.Minute)
	o.Size = cmp.Or(o.Size, min(max(runtime.GOMAXPROCS(0), 4), 16))
	p := &Pool{options: o, code: c}
	p.life, p.end = context.WithCancelCause(context.Background())
	rewards := load{
		File: File, Source: c.rewardsSource,
		Sandboxed: o.Launch != nil, Secrets: o.Secrets, ResultLimit: MaxResultBytes,
	}
	tools := rewards
	tools.File, tools.Source, tools.Tools = o.ToolsFile, c.toolsSource, true
	p.rewardCrew = newCrew(p, rewards, o.Size, shareWhileWaiting)
	p.rewardCrew.solitary = newCrew(p, rewards, o.Size, shareNever)
	p.toolCrew = newCrew(p, tools, 1, shareAlways)
	p.toolCrew.solitary = newCrew(p, tools, o.Size, shareNever)
	return p
}

// Sandboxed returns a pool that runs the same functions inside one sandbox, where python names the
// interpreter. Nothing starts before the first call. Tools and rewards get a process each, so that code
// which a tool executes does not share the rewards' interpreter. The caller closes both pools.
func (p *Pool) Sandboxed(launch Launcher, python string) *Pool {
	o := p.options
	o.Launch, o.Python, o.Size = launch, python, 1
	return newPool(o, p.code)
}

// Functions returns the rewards by name. The caller must not change the map.
func (p *Pool) Functions() map[string]Function {
	return p.code.functions
}

// Tools returns the tools in the order of their definitions. The caller must not change the slice.
func (p *Pool) Tools() []Tool {
	return p.code.tools
}

// Call returns a finite score, or a *Failure. If ctx ends, it returns at once, and a function that has
// begun is left to finish or time out.
func (p *Pool) Call(ctx context.Context, call Call) (float64, error) {
	function, found := p.code.functions[call.Name]
	if !found {
		return 0, p.failure(File, fmt.Errorf("there is no reward %.60q", call.Name))
	}
	answer, err := p.rewardCrew.call(ctx, job{
		name: call.Name, input: call, position: function.Position, sandbox: function.Sandbox,
		limit:   cmp.Or(seconds(function.Timeout), p.options.Timeout),
		setting: "rollout.reward_timeout or @reward(timeout=...)",
	})
	return answer.Score, err
}

// CallTool checks and coerces the arguments, and returns the tool's result, or a *Failure. It treats ctx
// as Call does.
func (p *Pool) CallTool(ctx context.Context, call ToolCall) (json.RawMessage, error) {
	i := slices.IndexFunc(p.code.tools, func(tool Tool) bool { return tool.Name == call.Name })
	if i < 0 {
		return nil, p.failure(p.options.ToolsFile, fmt.Errorf("there is no tool %.60q", call.Name))
	}
	tool := p.code.tools[i]
	answer, err := p.toolCrew.call(ctx, job{
		name: call.Name, input: call, position: tool.Position, sandbox: tool.Sandbox,
		limit:   cmp.Or(seconds(tool.Timeout), p.options.ToolTimeout),
		setting: "rollout.tool_timeout or @tool(timeout=...)",
	})
	if err != nil {
		return nil, err
	}
	return json.RawMessage(answer.Result), nil
}

// Close fails the calls in progress and returns when every process is gone.
func (p *Pool) Close() {
	p.launching.Lock()
	p.end(errClosed)
	p.launching.Unlock()
	p.running.Wait()
}

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second))
}
