package runlogtest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"lockstep/internal/metrics"
)

// The shape of the run that [NewLong] writes.
const (
	LongSteps     = 10_000
	LongGroups    = 25
	LongGroupSize = 4
)

const distinctSteps = 30

// NewLong writes a run of a million episodes, in 4 GB. It repeats the lines of a short run under new step numbers,
// with as many stats as an environment logs.
func NewLong(t testing.TB, dir string) *Run {
	lengthen := func(e *metrics.Episode) {
		e.Messages, e.Sequences = slices.Repeat(e.Messages, 3), slices.Repeat(e.Sequences, 3)
	}
	r := New(t, dir, Options{Steps: distinctSteps, Groups: LongGroups, GroupSize: LongGroupSize, Edit: lengthen})
	for _, name := range []string{metrics.StepsFile, metrics.EpisodesFile, metrics.EvalsFile} {
		r.repeatLog(name)
	}
	return r
}

func (r *Run) repeatLog(name string) {
	byStep := r.patternsOf(name)
	file, err := os.Create(r.Path(name))
	r.check(err)
	out := bufio.NewWriterSize(file, 1<<20)
	for step := 1; step <= LongSteps; step++ {
		for _, line := range byStep[step%distinctSteps] {
			_, _ = fmt.Fprintf(out, `%s"step":%d%s`, line.before, step, line.after)
		}
	}
	r.check(errors.Join(out.Flush(), file.Sync()))
	info, err := file.Stat()
	r.check(errors.Join(err, file.Close()))
	r.t.Logf("%s has %.1f MB", name, float64(info.Size())/1e6)
}

// pattern is a line without its step.
type pattern struct{ before, after string }

func (r *Run) patternsOf(name string) (byStep [distinctSteps][]pattern) {
	stats := `"stats":{`
	for i := range 80 {
		stats += fmt.Sprintf(`"train/reward/part_%d/avg":%v,`, i, 1/float64(i+3))
	}
	text, err := os.ReadFile(r.Path(name))
	r.check(err)
	for line := range strings.Lines(strings.ReplaceAll(string(text), `"stats":{`, stats)) {
		var head struct{ Step int }
		r.check(json.Unmarshal([]byte(line), &head))
		before, after, _ := strings.Cut(line, `"step":`+strconv.Itoa(head.Step))
		byStep[head.Step%distinctSteps] = append(byStep[head.Step%distinctSteps], pattern{before, after})
	}
	return byStep
}
