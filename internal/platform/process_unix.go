//go:build unix

package platform

import (
	"os"
	"os/exec"
	"syscall"
)

// Detach makes cmd start in a session of its own.
func Detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }

// KillGroup kills a detached process and the rest of its process group.
func KillGroup(leader *os.Process) error { return syscall.Kill(-leader.Pid, syscall.SIGKILL) }

// KeepLocked makes a lock last for as long as the detached cmd runs, even if this process is killed.
func KeepLocked(cmd *exec.Cmd, lock *os.File) { cmd.ExtraFiles = append(cmd.ExtraFiles, lock) }
