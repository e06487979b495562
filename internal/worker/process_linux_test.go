package worker

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// spawning records, as file names, the ids of its own processes and of some that try to get away.
const spawning = header + `def spawn():
    daemon = subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True, start_new_session=True)
    for pid in (os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid, int(daemon)):
        open(f"{pid}.pid", "w").close()
    print("spawned")
spawn()
@reward(timeout=1)
def grade(args: RewardArgs, messages: list) -> float:
    return float(eval(get_response(messages).replace("^", "**")) == 4)
@reward(timeout=1)
async def silent(args: RewardArgs, messages: list) -> float:
    await asyncio.Event().wait()
@reward
def spin(args: RewardArgs, messages: list) -> float:
    __import__("signal").signal(15, lambda *_: None)
    print("spinning")
    return 9 ** 9 ** 9 ** 9
@reward
def patient(args: RewardArgs, messages: list) -> float:
    return grade(args, messages)
`

func survivors(t *testing.T, dir string) []string {
	t.Helper()
	records, err := filepath.Glob(filepath.Join(dir, "*.pid"))
	if err != nil || len(records) < 4 {
		t.Fatalf("the processes were not recorded: %v, %v", records, err)
	}
	var alive []string
	for _, record := range records {
		pid := strings.TrimSuffix(filepath.Base(record), ".pid")
		status, err := os.ReadFile("/proc/" + pid + "/status")
		if err == nil && !bytes.Contains(status, []byte("(zombie)")) {
			alive = append(alive, pid)
		}
	}
	return alive
}

func TestAHangingGraderTimesOutAndLeavesNothing(t *testing.T) {
	dir := writeProject(t, spawning)
	pool := start(t, Options{Dir: dir, Size: 3})
	var calls sync.WaitGroup
	calls.Go(func() {
		_, err := callWith(t.Context(), pool, "grade", "9^9^9^9")
		wantError(t, err, "rewards.py:10: timed out after 1s")
	})
	calls.Go(func() {
		_, err := callWith(t.Context(), pool, "silent", "")
		wantError(t, err, "rewards.py:13: timed out after 1s")
	})
	for range 8 {
		calls.Go(func() { wantScore(t, pool, "patient", "2^2", 1) })
		calls.Go(func() { wantScore(t, pool, "patient", "2^3", 0) })
	}
	calls.Wait()
	wantScore(t, pool, "patient", "4", 1)
	if len(survivors(t, dir)) == 0 {
		t.Fatal("the check cannot see even the running workers")
	}
	pool.Close()
	if alive := survivors(t, dir); alive != nil {
		t.Errorf("processes %v outlived Close", alive)
	}
}

// Graders often run code in a forked process and terminate it. Together these children's stacks would
// fill the pipe that is meant for the worker's.
func TestTerminatedChildrenLeaveNoStacks(t *testing.T) {
	pool := start(t, Options{Size: 1, Dir: writeProject(t, evaluate+`import multiprocessing
fork = multiprocessing.get_context("fork")
def descend(depth, ready):
    if depth: descend(depth - 1, ready)
    ready.set()
    while True: time.sleep(0.01)
def terminated():
    ready = fork.Event()
    child = fork.Process(target=descend, args=(100, ready))
    child.start(), ready.wait(), child.terminate(), child.join()
    return child.exitcode == -15
`)})
	wantScore(t, pool, "evaluate", "sum(terminated() for _ in range(20))", 20)
	_, err := callWith(t.Context(), pool, "evaluate", "__import__('ctypes').string_at(0)")
	wantError(t, err, "rewards.py:4: the Python process ended")
}

func TestDefaultTimeoutCancellationAndClose(t *testing.T) {
	dir := writeProject(t, spawning)
	hasty := start(t, Options{Dir: dir, Timeout: time.Second / 10})
	_, err := callWith(t.Context(), hasty, "spin", "")
	wantError(t, err, "timed out after 100ms")
	hasty.Close()

	ctx, cancel := context.WithCancel(t.Context())
	left := start(t, Options{Dir: dir, Output: onSpinning(cancel)})
	_, err = callWith(ctx, left, "spin", "")
	wantError(t, err, "context canceled")
	left.Close()

	spinning, notify := context.WithCancel(t.Context())
	defer notify()
	pool := start(t, Options{Dir: dir, Output: onSpinning(notify)})
	context.AfterFunc(spinning, pool.Close)
	for range 2 {
		_, err = callWith(t.Context(), pool, "spin", "")
		wantError(t, err, "have been stopped")
	}
	pool.Close()
	if alive := survivors(t, dir); alive != nil {
		t.Errorf("processes %v are left", alive)
	}
}

type onSpinning func()

func (notify onSpinning) Write(text []byte) (int, error) {
	if bytes.Contains(text, []byte("spinning")) {
		notify()
	}
	return len(text), nil
}

func TestNothingOutlivesAKilledParent(t *testing.T) {
	const variable = "LOCKSTEP_TEST_PROJECT"
	if dir := os.Getenv(variable); dir != "" { // in the parent that gets killed
		_, err := callWith(t.Context(), start(t, Options{Dir: dir, Output: os.Stdout}), "spin", "")
		t.Fatal(err)
	}
	dir := writeProject(t, spawning)
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), variable+"="+dir)
	output, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() == "spinning" {
			break
		}
	}
	must(t, parent.Process.Kill())
	wantError(t, parent.Wait(), "killed")
	for deadline := time.Now().Add(time.Minute); survivors(t, dir) != nil; time.Sleep(time.Second / 5) {
		if time.Now().After(deadline) {
			t.Fatalf("processes %v outlived their parent", survivors(t, dir))
		}
	}
}
