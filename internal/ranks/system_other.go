//go:build !linux

package ranks

import (
	"os"
	"syscall"
)

// Only Linux has a back end for GPUs, so CheckCards keeps other systems from starting children.

func boundCPUs() []int                   { return allCPUs() }
func tiedToParent() *syscall.SysProcAttr { return nil }
func inherited(fd int) *os.File          { return os.NewFile(uintptr(fd), "the parent's pipe") }
