package cpu

import (
	"runtime"

	"golang.org/x/sys/unix"
)

func adviseHugePages([]byte) {}

func processorName() string {
	name, err := unix.Sysctl("machdep.cpu.brand_string")
	if err != nil {
		return runtime.GOARCH
	}
	return name
}

// availableMemory returns half of the installed memory. macOS keeps next to nothing free, and makes
// room by compressing what other programs hold.
func availableMemory() (int, error) {
	installed, err := unix.SysctlUint64("hw.memsize")
	return int(installed / 2), err
}
