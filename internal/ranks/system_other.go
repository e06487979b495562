//go:build !linux

package ranks

import "syscall"

// Only Linux has a back end for GPUs, so CheckCards keeps other systems from starting children.

func boundCPUs() []int                   { return allCPUs() }
func tiedToParent() *syscall.SysProcAttr { return nil }
func hideDescriptors()                   {}
