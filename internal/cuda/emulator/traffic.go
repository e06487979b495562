package emulator

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
)

// Count sums warp-wide requests to memory.
type Count struct {
	Requests int64
	Cost     int64 // wavefronts in shared memory, and 32-byte sectors in global memory
	Ideal    int64 // the cost with no bank conflict, or with each request's bytes side by side
	Bytes    int64 // a byte that several lanes of one request use counts once
}

// Excess is the cost beyond the ideal.
func (c Count) Excess() int64 { return c.Cost - c.Ideal }

// Ratio is the cost as a multiple of the ideal. It is 1 when there were no requests.
func (c Count) Ratio() float64 {
	if c.Ideal == 0 {
		return 1
	}
	return float64(c.Cost) / float64(c.Ideal)
}

func (c Count) plus(other Count) Count {
	return Count{c.Requests + other.Requests, c.Cost + other.Cost, c.Ideal + other.Ideal, c.Bytes + other.Bytes}
}

// Accesses is one kernel's requests of one kind, in all and by PTX line.
type Accesses struct {
	Count
	Lines map[int]Count
}

// Worst returns the first PTX line with the most excess, or 0 if none has any.
func (a Accesses) Worst() int {
	worst := 0
	for _, line := range slices.Sorted(maps.Keys(a.Lines)) {
		if a.Lines[line].Excess() > a.Lines[worst].Excess() {
			worst = line
		}
	}
	return worst
}

// KernelTraffic sums a kernel's launches. A cp.async is a global read and a shared write, and an atomic
// is a write.
type KernelTraffic struct {
	SharedReads, SharedWrites, GlobalReads, GlobalWrites Accesses
}

func (k *KernelTraffic) kinds() map[string]*Accesses {
	return map[string]*Accesses{
		"shared-read": &k.SharedReads, "shared-write": &k.SharedWrites,
		"global-read": &k.GlobalReads, "global-write": &k.GlobalWrites,
	}
}

// Traffic holds the counts of each kernel that ran, by name.
type Traffic map[string]*KernelTraffic

// CountTraffic returns the traffic of the kernels that run during work, which must wait for its stream.
// It follows Use.
func CountTraffic(t testing.TB, work func()) Traffic {
	t.Helper()
	const variable = "LOCKSTEP_EMULATOR_TRAFFIC"
	path := filepath.Join(t.TempDir(), "traffic")
	defer t.Setenv(variable, os.Getenv(variable))
	t.Setenv(variable, path)
	work()
	traffic, err := ReadTraffic(path)
	if err != nil {
		t.Fatalf("no traffic was counted; did the work launch a kernel on the emulator, and wait for it? %v", err)
	}
	return traffic
}

// ReadTraffic sums the file that LOCKSTEP_EMULATOR_TRAFFIC named.
func ReadTraffic(path string) (Traffic, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	traffic := Traffic{}
	number := 0
	for row := range bytes.Lines(text) {
		number++
		if err := traffic.add(string(row)); err != nil {
			return nil, fmt.Errorf("%s:%d: not a row of the emulator's counts: %w", path, number, err)
		}
	}
	return traffic, nil
}

func (t Traffic) add(row string) error {
	var kernel, kind string
	var line int
	var count Count
	if _, err := fmt.Sscanln(row, &kernel, &line, &kind, &count.Requests, &count.Cost, &count.Ideal, &count.Bytes); err != nil {
		return err
	}
	if t[kernel] == nil {
		t[kernel] = &KernelTraffic{}
	}
	accesses := t[kernel].kinds()[kind]
	if accesses == nil {
		return fmt.Errorf("unknown kind %q", kind)
	}
	if accesses.Lines == nil {
		accesses.Lines = map[int]Count{}
	}
	accesses.Count = accesses.plus(count)
	accesses.Lines[line] = accesses.Lines[line].plus(count)
	return nil
}

// String returns a table with a row for each kernel and kind of access.
func (t Traffic) String() string {
	var rows strings.Builder
	rows.WriteString("kernel\taccess\trequests\tbytes\tcost\tideal\tratio\tworst PTX line\n")
	for _, kernel := range slices.Sorted(maps.Keys(t)) {
		kinds := t[kernel].kinds()
		for _, kind := range slices.Sorted(maps.Keys(kinds)) {
			if a := kinds[kind]; a.Requests != 0 {
				fmt.Fprintf(&rows, "%s\t%s\t%d\t%d\t%d\t%d\t%.2f\t%s\n",
					kernel, kind, a.Requests, a.Bytes, a.Cost, a.Ideal, a.Ratio(), a.describeWorst())
			}
		}
	}
	var table strings.Builder
	writer := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	_, _ = writer.Write([]byte(rows.String())) // a strings.Builder takes everything
	_ = writer.Flush()
	return table.String()
}

func (a Accesses) describeWorst() string {
	line := a.Worst()
	if line == 0 {
		return "-"
	}
	return fmt.Sprintf("%d (%d for %d)", line, a.Lines[line].Cost, a.Lines[line].Ideal)
}
