package ranks

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// boundCPUs lists the CPUs that this process may run on.
func boundCPUs() []int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &set) != nil {
		return allCPUs()
	}
	var cpus []int
	for cpu, count := 0, set.Count(); len(cpus) < count; cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// tiedToParent makes a child die with its parent, and keeps the terminal's signals from it.
func tiedToParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

// inherited opens a descriptor from the parent, and keeps it from this process's children.
func inherited(fd int) *os.File {
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "the parent's pipe")
}
