package emulator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func sharedReads(k *KernelTraffic) Accesses  { return k.SharedReads }
func sharedWrites(k *KernelTraffic) Accesses { return k.SharedWrites }
func globalReads(k *KernelTraffic) Accesses  { return k.GlobalReads }
func globalWrites(k *KernelTraffic) Accesses { return k.GlobalWrites }

func (c *card) runStrided(kernel string, blocks, threads int, stride int32) {
	const words = 2048
	p := params{out: c.alloc(words), in: c.upload(counting(words)), number: stride}
	check(c.t, c.launch(c.kernel(kernel, threads, 0), blocks, p))
	check(c.t, c.Sync())
}

func TestTrafficOfKnownPatterns(t *testing.T) {
	image := fixture(t, "traffic")
	useImages(t, image)
	lines := strings.Split(image.ptx, "\n")
	for _, test := range []struct {
		kernel  string
		threads int
		stride  int32
		kind    func(*KernelTraffic) Accesses
		want    Count  // requests, cost, ideal, bytes
		worst   string // the instruction to blame
	}{
		{"shared_32", 32, 1, sharedReads, Count{1, 1, 1, 128}, ""},
		{"shared_32", 32, 1, sharedWrites, Count{64, 64, 64, 8192}, ""},
		{"shared_32", 32, 0, sharedReads, Count{1, 1, 1, 4}, ""},
		{"shared_32", 32, 2, sharedReads, Count{1, 2, 1, 128}, "ld.shared"},
		{"shared_32", 32, 3, sharedReads, Count{1, 1, 1, 128}, ""},
		{"shared_32", 32, 32, sharedReads, Count{1, 32, 1, 128}, "ld.shared"},
		{"shared_32", 40, 32, sharedReads, Count{2, 40, 2, 160}, "ld.shared"},
		{"shared_16", 32, 1, sharedReads, Count{1, 1, 1, 64}, ""},
		{"shared_16", 32, 64, sharedReads, Count{1, 32, 1, 64}, "ld.shared"},
		{"shared_64", 32, 1, sharedReads, Count{1, 2, 2, 256}, ""},
		{"shared_64", 32, 2, sharedReads, Count{1, 4, 2, 256}, "ld.shared"},
		{"shared_128", 32, 1, sharedReads, Count{1, 4, 4, 512}, ""},
		{"shared_128", 32, 8, sharedReads, Count{1, 32, 4, 512}, "ld.shared"},
		{"shared_128", 32, 9, sharedReads, Count{1, 4, 4, 512}, ""},
		{"transpose", 64, 32, sharedReads, Count{32, 1024, 32, 4096}, "ld.shared"},
		{"transpose", 64, 33, sharedReads, Count{32, 32, 32, 4096}, ""},
		{"transpose", 64, 32, globalReads, Count{32, 128, 128, 4096}, ""},
		{"load_matrices", 32, 0, sharedReads, Count{1, 32, 4, 512}, "ldmatrix"},
		{"load_matrices", 32, 1, sharedReads, Count{1, 4, 4, 512}, ""},
		{"copy_async", 32, 1, sharedWrites, Count{1, 4, 4, 512}, ""},
		{"copy_async", 32, 8, sharedWrites, Count{1, 32, 4, 512}, "cp.async"},
		{"copy_async", 32, 1, globalReads, Count{1, 12, 12, 384}, ""},
		{"copy_async", 32, 8, globalReads, Count{1, 24, 12, 384}, "cp.async"},
		{"gather", 32, 0, globalReads, Count{1, 1, 1, 4}, ""},
		{"gather", 32, 1, globalReads, Count{1, 4, 4, 128}, ""},
		{"gather", 32, 2, globalReads, Count{1, 8, 4, 128}, "ld.global"},
		{"gather", 32, 32, globalReads, Count{1, 32, 4, 128}, "ld.global"},
		{"scatter", 32, 32, globalWrites, Count{1, 32, 4, 128}, "st.global"},
		{"shifted", 32, 1, globalReads, Count{1, 5, 4, 128}, "ld.global"},
		{"alternate", 32, 4, globalWrites, Count{4, 8, 8, 256}, ""},
	} {
		t.Run(fmt.Sprintf("%s/%d", test.kernel, test.stride), func(t *testing.T) {
			c := open(t, image)
			for _, order := range orders {
				t.Setenv("LOCKSTEP_EMULATOR_ORDER", order)
				traffic := CountTraffic(t, func() { c.runStrided(test.kernel, 1, test.threads, test.stride) })
				got := test.kind(traffic[test.kernel])
				if got.Count != test.want {
					t.Errorf("%s: got %+v, want %+v", order, got.Count, test.want)
				}
				if line := got.Worst(); (line == 0) != (test.worst == "") || line != 0 && !strings.Contains(lines[line-1], test.worst) {
					t.Errorf("%s: the worst line is %d, want one with %q", order, line, test.worst)
				}
			}
		})
	}
}

func TestTrafficSumsBlocksAndLaunchesOfItsWorkAlone(t *testing.T) {
	image := fixture(t, "traffic")
	useImages(t, image)
	c := open(t, image)
	c.runStrided("scatter", 1, 32, 1)
	traffic := CountTraffic(t, func() {
		c.runStrided("gather", 3, 64, 1)
		c.runStrided("gather", 1, 32, 8)
	})
	if path := os.Getenv("LOCKSTEP_EMULATOR_TRAFFIC"); path != "" {
		t.Errorf("the counts still go to %s", path)
	}
	want := fmt.Sprintf(`kernel  access        requests  bytes  cost  ideal  ratio  worst PTX line
gather  global-read   7         896    56    28     2.00   %d (56 for 28)
gather  global-write  7         896    28    28     1.00   -
`, traffic["gather"].GlobalReads.Worst())
	if got := traffic.String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestTheWorstLineHasTheMostExcess(t *testing.T) {
	accesses := Accesses{Lines: map[int]Count{3: {Cost: 900, Ideal: 899}, 5: {Cost: 200, Ideal: 100}, 7: {Cost: 32, Ideal: 1}}}
	if got := accesses.Worst(); got != 5 {
		t.Errorf("got line %d, want 5", got)
	}
}

func TestReadTrafficNamesABadRow(t *testing.T) {
	path := filepath.Join(t.TempDir(), "counts")
	for _, row := range []string{"k 1 global-read 1 1", "k 1 local-read 1 1 1 4"} {
		check(t, os.WriteFile(path, []byte("k 1 global-read 1 1 1 4\n"+row), 0o644))
		_, err := ReadTraffic(path)
		wantError(t, err, path+":2:")
	}
}
