package wandb

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lockstep/internal/credentials"
	"lockstep/internal/platform"
	"lockstep/internal/project"
	"lockstep/internal/secret"
)

//go:embed worker.py
var script string

// coreGrace is how long W&B's own process, which shares the worker's standard error, has to see that the worker is gone.
const coreGrace = 2 * time.Second

// request is the first line of the worker's input. Each later one is a progress.
type request struct {
	Folder   string            `json:"folder"`
	Scratch  string            `json:"scratch"` // a private folder that lasts as long as the worker
	Settings project.WandB     `json:"settings"`
	Config   project.Config    `json:"config"`
	Key      string            `json:"key"`
	Logins   map[string]string `json:"logins"` // keys by address, which W&B's own settings file may choose
}

// newRequest leaves the keys out of an offline run, which has no use for them.
func newRequest(o Options) (r request, err error) {
	r = request{Settings: o.Settings, Config: o.Config, Logins: map[string]string{}}
	if r.Folder, err = filepath.Abs(o.Folder); err != nil {
		return r, err
	}
	if address := os.Getenv("WANDB_BASE_URL"); r.Settings.BaseURL == "" && address != "" {
		if r.Settings.BaseURL, err = credentials.Address(address); err != nil {
			return r, fmt.Errorf("WANDB_BASE_URL %w", err)
		}
	}
	if o.Settings.Mode != project.WandBOnline {
		return r, nil
	}
	for _, key := range []string{o.Settings.APIKey, os.Getenv("WANDB_API_KEY")} {
		if r.Key = strings.TrimSpace(key); r.Key != "" {
			return r, nil
		}
	}
	logins, err := credentials.Read()
	for _, login := range logins {
		if login.Service == credentials.WandB {
			r.Logins[login.URL] = login.Key
		}
	}
	return r, err
}

func (r request) blanker() *secret.Blanker {
	var keys secret.Set
	keys.AddEnvironment(os.Environ())
	keys.Add("API_KEY", r.Key)
	credentials.Hide(&keys)
	return keys.ForForeignText()
}

// environment keeps the worker from joining the W&B process or run of a program that started us.
func (r request) environment() []string {
	variables := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"WANDB_API_KEY", "WANDB_BASE_URL", "WANDB_SERVICE", "WANDB_RESUME", "WANDB_SWEEP_ID", "WANDB_SILENT"}, name)
	})
	if r.Settings.BaseURL != "" {
		variables = append(variables, "WANDB_BASE_URL="+r.Settings.BaseURL)
	}
	return append(variables, "WANDB_MODE="+r.Settings.Mode, "WANDB_ERROR_REPORTING=false", "WANDB_CACHE_DIR="+r.Scratch)
}

// runWorker returns nil once a worker has sent everything.
func (l *Logger) runWorker(ctx context.Context) error {
	r, err := newRequest(l.options)
	if err != nil {
		return err
	}
	// W&B's logs quote the service's answers, which may hold the key, so online they stay out of the run's folder.
	if r.Scratch, err = os.MkdirTemp("", "lockstep-wandb-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.Scratch) }()
	cmd := exec.CommandContext(ctx, l.options.Python, "-c", script)
	cmd.Dir, cmd.Env, cmd.WaitDelay = r.Scratch, r.environment(), coreGrace
	platform.Detach(cmd) // with no terminal to prompt on, or to get Ctrl-C from
	heard := &listener{logger: l}
	output := r.blanker().Writer(heard)
	cmd.Stdout, cmd.Stderr = output, output
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited, fed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(fed)
		l.feed(input, r, exited)
	}()
	err = cmd.Wait()
	close(exited)
	<-fed
	output.Flush()
	switch {
	case heard.failure != nil:
		return heard.failure
	case !cmd.ProcessState.Success():
		return fmt.Errorf("its worker ended (%w) %.300s", err, heard.last)
	}
	return nil
}

// feed stops at a failed write, which means that the worker is gone.
func (l *Logger) feed(input io.Writer, r request, exited <-chan struct{}) {
	lines := json.NewEncoder(input)
	for err := lines.Encode(r); err == nil; {
		err = lines.Encode(l.current())
		select {
		case <-l.changed:
		case <-exited:
			return
		}
	}
}

// listener takes the worker's output in whole lines, and passes on what is meant for the user.
type listener struct {
	logger  *Logger
	failure error
	last    string // of the other lines
}

func (h *listener) Write(lines []byte) (int, error) {
	for line := range bytes.Lines(lines) {
		text := strings.TrimSpace(string(line))
		if place, found := strings.CutPrefix(text, "lockstep-started "); found {
			h.logger.options.Console.Printf("%-10s %s", "wandb", place)
		} else if reason, found := strings.CutPrefix(text, "lockstep-failed "); found {
			h.failure = errors.New(reason)
		} else if strings.Contains(text, "Fatal error while uploading") { // the package raises nothing for it
			h.logger.warn(errors.New("the service refused this run's data"))
		} else if text != "" {
			h.last = text
		}
	}
	return len(lines), nil
}
