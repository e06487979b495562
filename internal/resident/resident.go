package resident

import (
	"fmt"
	"os"
	"strings"
)

// Now returns the size of the resident set in bytes.
func Now() (bytes int, ok bool) { return statusBytes("VmRSS:") }

// Peak returns the largest that [Now] has been. getrusage would also count the process that started this one.
func Peak() (bytes int, ok bool) { return statusBytes("VmHWM:") }

func statusBytes(field string) (bytes int, ok bool) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, false
	}
	_, value, _ := strings.Cut(string(status), field)
	var kib int
	_, err = fmt.Sscan(value, &kib)
	return kib << 10, err == nil
}
