package worker

import (
	"sync"
	"testing"
)

const asyncRewards = evaluate + `import threading, ctypes
arrived, everyone = [], asyncio.Event()
async def meet(count):
    arrived.append(1)
    if len(arrived) == count: everyone.set()
    await everyone.wait()
    return threading.current_thread() is threading.main_thread()
async def until(name):
    os.system("printf x >> runs; touch waiting")
    while not os.path.exists(name): await asyncio.sleep(0.01)
    return os.path.getsize("runs")
async def block(seconds):
    await asyncio.sleep(0)
    time.sleep(seconds)
    open("over", "w").close()
    return 1
@reward
async def patient(args: RewardArgs, messages: list) -> float:
    return eval(get_response(messages))
@reward(timeout=2)
async def hasty(args: RewardArgs, messages: list) -> float:
    return eval(get_response(messages))
`

func TestAsyncRewardsOverlapOnOneMainThread(t *testing.T) {
	pool := start(t, Options{Dir: writeProject(t, asyncRewards), Size: 1})
	var calls sync.WaitGroup
	for range 32 {
		calls.Go(func() { wantScore(t, pool, "patient", "meet(64)", 1) })
		calls.Go(func() { wantScore(t, pool, "evaluate", "meet(64)", 1) })
	}
	calls.Wait()
}

func TestANeighboursTimeIsNotCharged(t *testing.T) {
	for name, blocker := range map[string][2]string{
		"sync":          {"evaluate", "time.sleep(3) or open('over', 'w').close() or 1"},
		"async":         {"patient", "block(3)"},
		"in a subtask":  {"patient", "asyncio.ensure_future(block(3))"},
		"holds the GIL": {"patient", "ctypes.PyDLL(None).sleep(5) or open('over', 'w').close() or 1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := start(t, Options{Dir: writeProject(t, asyncRewards), Size: 1})
			var neighbour sync.WaitGroup
			neighbour.Go(func() { wantScore(t, pool, "hasty", "until('over')", 1) })
			awaitFile(t, pool, "waiting")
			wantScore(t, pool, blocker[0], blocker[1], 1)
			neighbour.Wait()
		})
	}
}

func TestAWaitingRewardSurvivesItsWorker(t *testing.T) {
	for code, want := range map[string]string{
		"os._exit(3)":                   "exit status 3",
		"ctypes.PyDLL(None).sleep(600)": "rewards.py:26: timed out after 2s",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			pool := start(t, Options{Dir: writeProject(t, asyncRewards), Size: 1})
			var neighbour sync.WaitGroup
			neighbour.Go(func() { wantScore(t, pool, "patient", "until('over')", 2) })
			awaitFile(t, pool, "waiting")
			_, err := callWith(t.Context(), pool, "hasty", "os.system('printf x >> culprit') or "+code)
			wantError(t, err, want)
			wantScore(t, pool, "evaluate", "open('over', 'w').close() or os.path.getsize('culprit')", 1)
			neighbour.Wait()
		})
	}
}
