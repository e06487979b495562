package ranks

import (
	"os"
	"strconv"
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

// hideDescriptors keeps the launcher's pipes and the libraries' sockets from this rank's children,
// which would hold them open after its death.
func hideDescriptors() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}
