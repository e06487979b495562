package emulator

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// plantedFaults has, for each kernel of faults.cu, what the report must say and the opcode that it may blame.
// A race is found at whichever of its two accesses comes second.
var plantedFaults = []struct{ kernel, report, opcode string }{
	{"store_past_the_end", `ILLEGAL_ADDRESS.*block \(1, 0, 0\), thread 63,.*out of bounds in global memory: 4 bytes at offset 512 .*512 bytes`, "st.global"},
	{"load_before_the_start", `block \(0, 0, 0\), thread 0,.*out of bounds in global memory: 4 bytes at offset -4 `, "ld.global"},
	{"copy_past_the_end", "out of bounds in global memory", "cp.async"},
	{"static_shared_overrun", "thread 63,.*out of bounds in shared memory: 4 bytes at offset 256 of a static", "st.shared"},
	{"dynamic_shared_overrun", "out of bounds in shared memory: 4 bytes at offset 256 of the dynamic", "st.shared"},
	{"generic_shared_overrun", "out of bounds in shared memory", "st.u32"},
	{"local_overrun", "out of bounds in local memory", "ld.*local"},
	{"misaligned_load", "MISALIGNED_ADDRESS.*16 bytes", "ld.global.v4"},
	{"misaligned_matrix", "MISALIGNED_ADDRESS.*16 bytes", "ldmatrix"},
	{"no_barrier_before_reading", "race in shared memory.*no barrier", "shared"},
	{"no_barrier_before_reuse", "race in shared memory.*no barrier", "shared"},
	{"warp_barrier_for_a_block", "race in shared memory.*no barrier", "shared"},
	{"no_warp_barrier", "race in shared memory.*no barrier", "shared"},
	{"half_warp_barrier", "race in shared memory.*no barrier", "shared"},
	{"threads_write_different_values", "race in shared memory.*this write from the write", "st.*shared"},
	{"threads_share_a_byte", "race in shared memory: 1 bytes", "st.*shared.u8"},
	{"read_during_atomics", "race in shared memory", "shared"},
	{"no_wait_for_copy", "race in shared memory.*before the wait", "ld.shared"},
	{"wait_for_too_few_groups", "race in shared memory.*before the wait", "ld.shared"},
	{"copy_not_committed", "race in shared memory.*before the wait", "ld.shared"},
	{"no_barrier_after_wait", "race in shared memory", "ld.shared"},
	{"copy_over_a_matrix_in_use", "race in shared memory", "cp.async|ldmatrix"},
	{"uninitialised_shared", `block \(1, 0, 0\).*uninitialised read in shared memory`, "ld.shared"},
	{"uninitialised_global", "uninitialised read in global memory", "ld.*global"},
	{"blocks_write_different_values", "race in global memory.*another block's write", "st.global"},
	{"block_reads_anothers_output", "race in global memory.*another block's", "global"},
	{"no_barrier_in_place", "race in global memory.*no barrier", "global"},
	{"divergent_barrier", "thread 63,.*divergent barrier", "bar.sync"},
	{"shuffle_without_a_lane", "deadlock: waiting for thread 0", "shfl"},
	{"lane_outside_its_mask", "lane 0 is not in its own mask", "vote"},
	{"matrix_without_a_lane", "needs a whole warp", "ldmatrix"},
	{"endless_loop", "endless loop", "bra"},
	{"trap", ": trap", "trap"},
}

func runFault(t *testing.T, i image, kernel string, fault int32) (*card, params, error) {
	c := open(t, i)
	p := params{out: c.alloc(128), in: c.upload(counting(128)), number: fault}
	check(t, c.launch(c.kernel(kernel, 64, 256), 2, p))
	return c, p, c.Sync()
}

// blamedLine returns the line of PTX that a report names.
func blamedLine(t *testing.T, ptx string, err error) string {
	t.Helper()
	wantError(t, err, "PTX line")
	match := regexp.MustCompile(`block \(\d+, \d+, \d+\), thread \d+, PTX line (\d+):`).FindStringSubmatch(err.Error())
	if match == nil {
		t.Fatalf("no block, thread and line in: %v", err)
	}
	line, err := strconv.Atoi(match[1])
	check(t, err)
	return strings.Split(ptx, "\n")[line-1]
}

func TestPlantedFaultsAreReportedInEveryOrder(t *testing.T) {
	faults := fixture(t, "faults")
	e := useImages(t, faults)
	for _, f := range plantedFaults {
		for _, order := range orders {
			t.Run(f.kernel+"/"+order, func(t *testing.T) {
				t.Setenv("LOCKSTEP_EMULATOR_ORDER", order)
				t.Run("clean", func(t *testing.T) {
					_, _, err := runFault(t, faults, f.kernel, 0)
					check(t, err)
				})
				_, _, err := runFault(t, faults, f.kernel, 1)
				wantError(t, err, "kernel "+f.kernel+",")
				if !regexp.MustCompile(f.report).MatchString(err.Error()) {
					t.Errorf("got %v, want %s", err, f.report)
				}
				if line := blamedLine(t, faults.ptx, err); !regexp.MustCompile(f.opcode).MatchString(line) {
					t.Errorf("blamed %q, want %s", line, f.opcode)
				}
			})
		}
	}
	if len(plantedFaults) != len(e.Kernels()) {
		t.Errorf("%d faults are tested, and faults.cu has %v", len(plantedFaults), e.Kernels())
	}
}

func TestAFaultSticksUntilTheContextIsReleased(t *testing.T) {
	faults := fixture(t, "faults")
	useImages(t, faults)
	t.Run("failed", func(t *testing.T) {
		c, _, err := runFault(t, faults, "trap", 1)
		wantError(t, err, "kernel trap")
		wantError(t, c.Sync(), "kernel trap")
		_, err = c.Alloc(4)
		wantError(t, err, "kernel trap")
	})
	_, _, err := runFault(t, faults, "trap", 0)
	check(t, err)
}

func TestAllowedUninitialisedReadsGiveNaN(t *testing.T) {
	faults := fixture(t, "faults")
	useImages(t, faults)
	t.Setenv("LOCKSTEP_EMULATOR_ORDER", "forward")
	t.Setenv("LOCKSTEP_EMULATOR_ALLOW_UNINITIALISED", "shared")
	c, p, err := runFault(t, faults, "uninitialised_shared", 1)
	check(t, err)
	if got := download[int32](c, p.out, 128)[64:]; !slices.Equal(got, slices.Repeat([]int32{-1}, 64)) {
		t.Errorf("the second block read %v", got)
	}
	_, _, err = runFault(t, faults, "uninitialised_global", 1)
	wantError(t, err, "uninitialised read in global memory")
}
