package hub

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	lineInterval = 5 * time.Second
	// smallFile is the size below which a download is over before a bar could be read.
	smallFile = 1 << 20
)

// progress shows one download. A failure to show it is no reason to stop it, and is ignored.
type progress struct {
	out      io.Writer
	size     int64
	lastLine time.Time

	bar     *progressbar.ProgressBar // nil unless out is a terminal
	skipped int64                    // bytes from an earlier download, which would inflate the bar's speed
}

func newProgress(out io.Writer, label string, size, have int64) *progress {
	p := &progress{out: out, size: size, skipped: have, lastLine: time.Now()}
	if size >= 0 {
		label += " (" + formatBytes(size) + ")"
	}
	if have > 0 {
		label += ", resuming after " + formatBytes(have)
	}
	_, _ = fmt.Fprintf(out, "Downloading %s\n", label)
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && size-have >= smallFile {
		p.bar = progressbar.NewOptions64(size-have,
			progressbar.OptionSetWriter(out),
			progressbar.OptionShowBytes(true),
			progressbar.OptionUseIECUnits(true),
			progressbar.OptionSetWidth(30),
			progressbar.OptionThrottle(100*time.Millisecond))
	}
	return p
}

func (p *progress) set(have int64) {
	if p.bar != nil {
		if have < p.skipped { // the download started over
			p.skipped = 0
			p.bar.ChangeMax64(p.size)
		}
		_ = p.bar.Set64(have - p.skipped)
		return
	}
	finished := have == p.size && p.size >= smallFile
	if p.size > 0 && (finished || time.Since(p.lastLine) >= lineInterval) {
		p.lastLine = time.Now()
		_, _ = fmt.Fprintf(p.out, "  %3d%%  %s of %s\n", 100*have/p.size, formatBytes(have), formatBytes(p.size))
	}
}

func (p *progress) close() {
	if p.bar != nil {
		_, _ = fmt.Fprintln(p.out)
	}
}

func formatBytes(size int64) string {
	switch {
	case size >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(size)/(1<<30))
	case size >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20))
	case size >= 1<<10:
		return fmt.Sprintf("%.1f KiB", float64(size)/(1<<10))
	}
	return fmt.Sprintf("%d B", size)
}
