package platform

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Detach makes cmd start with a hidden console of its own, and end with this process at the latest.
func Detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW}
	if err := joinJob(); err != nil && cmd.Err == nil {
		cmd.Err = fmt.Errorf("making a job object for child processes: %w", err)
	}
}

// joinJob puts this process, and so all that it starts from now on, in a job. Its one handle stays open until
// this process ends, and then the system kills the rest.
var joinJob = sync.OnceValue(func() error {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return err
	}
	if _, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&killOnClose)), uint32(unsafe.Sizeof(killOnClose))); err != nil {
		return err
	}
	return windows.AssignProcessToJobObject(job, windows.CurrentProcess())
})

// killOnClose is passed as an integer, so it must not lie on a stack, which may move.
var killOnClose = windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION{
	BasicLimitInformation: windows.JOBOBJECT_BASIC_LIMIT_INFORMATION{LimitFlags: windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE},
}

// KillGroup kills a detached process and its descendants.
func KillGroup(leader *os.Process) (err error) {
	taskkill := exec.Command(filepath.Join(os.Getenv("SystemRoot"), "System32", "taskkill.exe"), "/T", "/F", "/PID", strconv.Itoa(leader.Pid))
	// While the handle is held, the number cannot become another process's.
	gone := leader.WithHandle(func(uintptr) {
		if taskkill.Run() != nil {
			err = leader.Kill()
		}
	})
	if gone != nil {
		return os.ErrProcessDone
	}
	return err
}

// KeepLocked has nothing to do: a detached command does not outlive this process, which holds the lock.
func KeepLocked(*exec.Cmd, *os.File) {}
