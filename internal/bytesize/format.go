package bytesize

import "fmt"

// Format rounds to a hundredth of a GiB, or below one GiB to a tenth of a MiB.
func Format(bytes int) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}
