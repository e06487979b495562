package access

import (
	"io"
	"os"
	"strings"
)

// ReachableURL names this machine in place of an address that stands for all of its addresses.
func ReachableURL(url string) string {
	name, err := os.Hostname()
	if err != nil {
		return url
	}
	return strings.NewReplacer("//0.0.0.0:", "//"+name+":", "//[::]:", "//"+name+":").Replace(url)
}

// QuietHandshakes drops net/http's line for a failed TLS handshake, with which any stranger could fill the log.
type QuietHandshakes struct{ io.Writer }

// Write implements io.Writer.
func (q QuietHandshakes) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "TLS handshake error") {
		return len(line), nil
	}
	return q.Writer.Write(line)
}
