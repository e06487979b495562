package endurance

import (
	"bufio"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

var fileMB = flag.Int("file-mb", 1000, "the size of the large data file")

const (
	megabyte    = 1e6
	extraMemory = 300 * megabyte
)

// BenchmarkLargeFile compares a command's peak memory with what it needs for the first 100 kB of the same data.
func BenchmarkLargeFile(b *testing.B) {
	small, large := newProject(b, sft()), newProject(b, sft())
	small.writeConversations(megabyte / 10)
	rows := large.writeConversations(*fileMB * megabyte)
	commands := map[string]func(*project) *exec.Cmd{
		"check": func(p *project) *exec.Cmd { return p.command("check", "trainer.num_epochs=1", "engine.threads=null") },
		"run":   func(p *project) *exec.Cmd { return p.training("engine.threads=null") },
	}
	for _, name := range []string{"check", "run"} {
		b.Run(name, func(b *testing.B) {
			small.t, large.t = b, b
			base := small.peakMemory(commands[name])
			var peak float64
			for b.Loop() {
				peak = max(peak, large.peakMemory(commands[name]))
			}
			if said := strings.ReplaceAll(large.read(transcript), ",", ""); !strings.Contains(said, fmt.Sprint(rows, " rows")) {
				large.fail("the command does not speak of %d rows", rows)
			}
			if name == "run" && large.stepsLogged() != large.steps {
				large.fail("the run logged %d steps", large.stepsLogged())
			}
			b.ReportMetric(float64(rows), "rows")
			b.ReportMetric(base/megabyte, "small-MB")
			b.ReportMetric((peak-base)/megabyte, "extra-MB")
			if peak-base >= extraMemory {
				b.Errorf("%d rows took %.0f MB more than a small file", rows, (peak-base)/megabyte)
			}
		})
	}
}

// writeConversations fills train.jsonl with distinct rows of about 500 bytes, and returns their number.
func (p *project) writeConversations(size int) (rows int) {
	file, err := os.Create(p.path("train.jsonl"))
	check(p.t, err)
	buffered := bufio.NewWriterSize(file, 1<<20)
	random := rand.New(rand.NewPCG(1, 2))
	words := strings.Fields("the a of and to in is that it was for on are as with they at be this from have one water number people")
	sentence := func(length int) string {
		chosen := make([]string, length)
		for i := range chosen {
			chosen[i] = words[random.IntN(len(words))]
		}
		return strings.Join(chosen, " ")
	}
	for ; size > 0; rows++ {
		written, err := fmt.Fprintf(buffered, `{"messages": [{"role": "user", "content": "%d: %s?"}, {"role": "assistant", "content": "%s."}]}`+"\n",
			rows, sentence(40), sentence(60))
		if err != nil {
			p.t.Fatal(err)
		}
		size -= written
	}
	check(p.t, buffered.Flush())
	check(p.t, file.Close())
	return rows
}

// peakMemory runs a command afresh, and returns its largest resident set in bytes.
func (p *project) peakMemory(command func(*project) *exec.Cmd) float64 {
	p.write(transcript, "")
	check(p.t, os.RemoveAll(p.path(output)))
	return float64(p.succeed(command(p)).SysUsage().(*syscall.Rusage).Maxrss) * 1024
}
