package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// unconfinedKeeper gets the box's marker and its folder.
const unconfinedKeeper = `echo ` + readyLine + `; read -r _` + killMarked + `chmod -R u+rwx "$2"; rm -rf "$2"`

// unconfined is the back end None: a private folder, and no protection.
type unconfined struct{ options Options }

func (*unconfined) check(context.Context) error   { return nil }
func (*unconfined) prepare(context.Context) error { return nil }

func (u *unconfined) open(ctx context.Context, env map[string]string) (*Box, error) {
	root, err := os.MkdirTemp("", "lockstep-sandbox-")
	if err != nil {
		return nil, err
	}
	box := &unconfinedBox{marker: rand.Text(), work: filepath.Join(root, "workspace")}
	box.keeper, err = startKeeper(detached(context.Background(), "/bin/sh", "-c", unconfinedKeeper, "sh", box.marker, root))
	if err != nil {
		return nil, errors.Join(err, os.Remove(root))
	}
	temporary := filepath.Join(root, "tmp")
	if err := errors.Join(os.Mkdir(box.work, 0o700), os.Mkdir(temporary, 0o700), box.keeper.await(ctx)); err != nil {
		return nil, errors.Join(err, box.close())
	}
	box.env = cleanEnvironment(u.options.Python, os.Getenv("PATH"), box.work, temporary, env)
	return newBox(box.keeper, box, cmp.Or(u.options.Python, "python3")), nil
}

type unconfinedBox struct {
	keeper       *keeper
	marker, work string
	env          map[string]string
}

func (b *unconfinedBox) command(ctx context.Context, argv []string) *exec.Cmd {
	// The shell looks the program up in the box's PATH rather than in ours.
	cmd := detached(ctx, "/bin/sh", append([]string{"-c", `exec "$@"`, "sh"}, argv...)...)
	cmd.Dir = b.work
	for name, value := range b.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	marker := b.marker + rand.Text()
	cmd.Env = append(cmd.Env, markerVariable+"="+marker)
	cmd.Cancel = func() error {
		err := killGroup(cmd)
		_ = exec.Command("/bin/sh", "-c", killMarked, "sh", marker).Run() // the keeper tries again
		return err
	}
	return cmd
}

func (*unconfinedBox) dial(ctx context.Context, port int) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(port))
}

func (b *unconfinedBox) close() error {
	if !b.keeper.stop(time.Minute) {
		return fmt.Errorf("the sandbox's folder %s was not removed: %s", filepath.Dir(b.work), b.keeper.output)
	}
	return nil
}
