package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"lockstep/internal/access"
	"lockstep/internal/console"
	"lockstep/internal/dashboard"
	"lockstep/internal/runs"
)

func viewCommand(log *console.Console) *cobra.Command {
	var flags accessFlags
	cmd := &cobra.Command{
		Use:   "view [RUN...]",
		Short: "Show runs' curves and rollouts in a browser",
		Long: "Show runs' curves and rollouts in a browser.\n\nRUN is a run's folder, name or id, or a project. " +
			"Without one, it shows the runs that `lockstep status` lists, and those in ./runs.",
		Example: "  lockstep view\n  lockstep view demo/runs/first demo/runs/second",
	}
	cmd.RunE = stoppable(func(ctx context.Context, names []string) (err error) {
		if flags.newKey {
			return printNewKey()
		}
		o := dashboard.Options{AnyPort: !cmd.Flags().Changed("listen"), Log: log}
		if o.Access, err = flags.read(cmd); err != nil {
			return err
		}
		if o.Folders, err = runs.Select(names); err != nil {
			return err
		}
		return serveDashboard(ctx, o)
	})
	flags.addFlags(cmd, dashboard.DefaultAddress)
	return cmd
}

func serveDashboard(ctx context.Context, o dashboard.Options) error {
	server, err := dashboard.Start(o)
	if err != nil {
		return err
	}
	defer server.Close()
	if _, err := fmt.Println("listening on", server.URL); err != nil {
		return err
	}
	o.Log.Printf("open %s in a browser; Ctrl-C ends this", access.ReachableURL(server.URL))
	select {
	case <-ctx.Done():
		return nil
	case err := <-server.Failed:
		return err
	}
}

// liveView is the dashboard of `run --view`. Whatever goes wrong with it is only a notice.
type liveView struct {
	log    *console.Console
	wanted bool
	server *dashboard.Server

	mutex   sync.Mutex
	folders []string
}

// show adds a run, whose folder need not exist yet.
func (v *liveView) show(folder string) {
	if !v.wanted {
		return
	}
	folder, err := filepath.Abs(folder)
	if err == nil {
		v.mutex.Lock()
		v.folders = append(v.folders, folder)
		v.mutex.Unlock()
		err = v.start()
	}
	if err != nil {
		v.log.Printf("notice: training goes on without --view: %v", err)
		return
	}
	v.log.Printf("%-10s %s", "view", v.server.URL)
}

func (v *liveView) start() error {
	if v.server != nil {
		return nil
	}
	keys, err := readKeys("")
	if err == nil {
		o := access.Options{Address: dashboard.DefaultAddress, Keys: keys}
		v.server, err = dashboard.Start(dashboard.Options{Folders: v.shown, Access: o, AnyPort: true, Log: v.log})
	}
	return err
}

func (v *liveView) shown() []string {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return slices.Clone(v.folders)
}

func (v *liveView) close() {
	if v.server != nil {
		v.server.Close()
	}
	command := ""
	for _, folder := range v.shown() {
		if isDir(folder) {
			command += " " + console.ShellWord(folder)
		}
	}
	if command != "" {
		v.log.Printf("to look at the run again: lockstep view%s", command)
	}
}
