//go:build browser

package dashboard_test

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"lockstep/internal/metrics"
	"lockstep/internal/runlog/runlogtest"
	"lockstep/internal/runs"
)

const (
	rewardChart = `[data-metric="reward_mean"]`
	normChart   = `[data-metric="grad_norm"]`
)

func namedRun(t *testing.T, name string, o runlogtest.Options) *runlogtest.Run {
	return runlogtest.New(t, filepath.Join(t.TempDir(), name), o)
}

// writeLog replaces one of a run's logs in one move.
func writeLog(t *testing.T, run *runlogtest.Run, name string, lines ...string) {
	t.Helper()
	if err := os.WriteFile(run.Path("new"), []byte(strings.Join(lines, "\n")+"\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(run.Path("new"), run.Path(name)); err != nil {
		t.Fatal(err)
	}
}

// ramp returns steps whose reward is a hundredth of their number.
func ramp(steps int) []string {
	var lines []string
	for step := 1; step <= steps; step++ {
		lines = append(lines, fmt.Sprintf(`{"step":%d,"reward_mean":%g,"grad_norm":2}`, step, float64(step)/100))
	}
	return lines
}

// pointAt moves the mouse to above a label of a chart's axis of steps.
func (p *tab) pointAt(chart, label string) {
	p.t.Helper()
	p.waitText(chart+" .step", label)
	place := p.MustEval(`(chart, label) => {
		const labels = [...document.querySelectorAll(chart + ' .step')];
		const box = labels.find((element) => element.textContent === label).getBoundingClientRect();
		return [box.x + box.width / 2, box.y - 40];
	}`, chart, label).Arr()
	p.Mouse.MustMoveTo(place[0].Num(), place[1].Num())
}

// waitPoints waits until a chart's first line is drawn through so many points.
func (p *tab) waitPoints(chart string, points int) {
	p.t.Helper()
	p.waitUntil(`(chart, n) => document.querySelector(chart + ' .curve')?.getAttribute('d').match(/[ML]/g).length === n`, chart, points)
}

func TestBrowserFollowsALiveRun(t *testing.T) {
	t.Parallel()
	run := namedRun(t, "live", runlogtest.Options{Status: runs.Running, Planned: 20})
	p := openTab(t, serveRuns(t, run.Dir))
	p.waitText(".empty", "Waiting for the first step")

	run.Append(3)
	p.waitPoints(rewardChart, 3)
	p.waitText(".tabs", "Rollouts")
	run.Append(9)
	p.waitPoints(rewardChart, 12)
	p.waitText(".facts", "12 of 20")
	p.waitText(rewardChart+" .legend", "validation")
	p.waitText(`[data-metric="logprob_gap"] .badge`, "exact")

	writeLog(t, run, metrics.StepsFile, ramp(5)...) // as when a run resumes from an earlier step
	run.End(runs.Failed, "the disk is full")
	p.waitPoints(rewardChart, 5)
	p.waitText(rewardChart+" .latest", "0.05")
	p.waitCount(`[data-metric="entropy"]`, 0)
	p.waitText(".run .status", "failed")
	p.waitText(".run .notice", "the disk is full")
}

func TestBrowserHoversAndZooms(t *testing.T) {
	t.Parallel()
	run := namedRun(t, "ramp", runlogtest.Options{Status: runs.Interrupted, Steps: 1})
	writeLog(t, run, metrics.StepsFile, ramp(50)...)
	writeLog(t, run, metrics.EvalsFile, `{"step":25,"name":"val.v2","intervals":{"reward_mean":{"value":0.3,"low":0.2,"high":0.4}}}`)
	p := openTab(t, serveRuns(t, run.Dir))

	p.pointAt(rewardChart, "20")
	p.waitText(".tooltip", "Step 20training0.2smoothed 0.2val.v20.30.2 to 0.4, at step 25")
	home := p.address()

	p.Mouse.MustDown(proto.InputMouseButtonLeft)
	p.pointAt(rewardChart, "30")
	p.Mouse.MustUp(proto.InputMouseButtonLeft)
	p.waitAddress(home + "?zoom=20-30")
	p.waitPoints(rewardChart, 11)
	p.waitPoints(normChart, 11)

	p.MustReload().MustWaitLoad()
	p.waitPoints(rewardChart, 11)
	p.click("#reset-zoom")
	p.waitPoints(rewardChart, 50)
	p.MustNavigateBack()
	p.waitPoints(rewardChart, 11)

	p.pointAt(rewardChart, "24")
	p.Mouse.MustClick(proto.InputMouseButtonLeft)
	p.waitAddress(home + "/rollouts?step=24")
}

func TestBrowserChartsObeyTheKeyboard(t *testing.T) {
	t.Parallel()
	run := namedRun(t, "ramp", runlogtest.Options{Status: runs.Interrupted, Steps: 1})
	writeLog(t, run, metrics.StepsFile, ramp(9)...)
	p := openTab(t, serveRuns(t, run.Dir))
	p.waitPoints(rewardChart, 9)
	home := p.address()

	p.find("#smoothing").MustType(input.ArrowRight)
	p.waitAddress(home + "?smooth=3")
	p.find(rewardChart + " .plot").MustType(input.End)
	p.waitText(".tooltip", "Step 9training0.09smoothed 0.085")
	p.Keyboard.MustType(input.ArrowLeft, input.Enter)
	p.waitAddress(home + "/rollouts?step=8")
}

func TestBrowserShowsValuesAtTheFirstTap(t *testing.T) {
	t.Parallel()
	p := openTab(t, serveRuns(t, namedRun(t, "touch", runlogtest.Options{Status: runs.Interrupted, Steps: 3}).Dir))
	p.waitPoints(rewardChart, 3)
	home := p.address()
	p.find(rewardChart + " .plot").MustTap()
	p.waitText(".tooltip", "Step 2")
	p.waitAddress(home)
	p.find(rewardChart + " .plot").MustTap()
	p.waitAddress(home + "/rollouts?step=2")
}

func TestBrowserDrawsAwkwardSeries(t *testing.T) {
	t.Parallel()
	run := namedRun(t, "awkward", runlogtest.Options{Status: runs.Interrupted})
	var lines []string
	for step := 1; step <= 10_000; step++ {
		lines = append(lines, fmt.Sprintf(`{"step":%d,"reward_mean":%d,"entropy":5,"logprob_gap":0}`, step, step%2))
	}
	lines[4999] = `{"step":5000,"reward_mean":97,"entropy":null,"logprob_gap":0.25,"loss":-3}`
	writeLog(t, run, metrics.StepsFile, lines...)
	p := openTab(t, serveRuns(t, run.Dir)+"/?smooth=1")
	p.resize(1280, 1400)

	path := func(metric, kind string) string {
		return *p.find(fmt.Sprintf(`[data-metric=%q] .%s`, metric, kind)).MustAttribute("d")
	}
	if points := strings.Count(path("reward_mean", "curve"), "L"); points > 2*1280 {
		t.Errorf("a curve has %d points, more than two a pixel", points)
	}
	p.waitUntil(`(chart) => document.querySelector(chart + ' .curve').getBBox().height > 100`, rewardChart) // the spike
	if stretches := strings.Count(path("entropy", "curve"), "M"); stretches != 2 {
		t.Errorf("a null leaves %d stretches, want 2", stretches)
	}
	if got := p.texts(`[data-metric="entropy"] .value`); !slices.Equal(got, []string{"4.5", "5", "5.5"}) {
		t.Errorf("a constant 5 has the axis %q", got)
	}
	if dots := strings.Count(path("loss", "dots"), "M"); dots != 1 {
		t.Errorf("a lone value has %d dots", dots)
	}
	p.waitText(`[data-metric="logprob_gap"] .badge`, "up to 0.25")
}

func TestBrowserShowsOtherMetricsOnRequest(t *testing.T) {
	t.Parallel()
	p := openTab(t, serveRuns(t, namedRun(t, "stats", runlogtest.Options{Steps: 3}).Dir))
	p.click("#all-metrics")
	p.waitText(".chart h3", "train/task_reward/avg")
	p.waitText(".chart h3", "epoch")
	p.find("input[type=search]").MustInput("task avg")
	p.waitCount(`[data-metric="epoch"]`, 0)
	p.MustReload().MustWaitLoad()
	p.waitText(".chart h3", "train/task_reward/avg")
	p.waitCount(`[data-metric="epoch"]`, 0)
}

func TestBrowserLeadsWithLossForSFT(t *testing.T) {
	t.Parallel()
	p := openTab(t, serveRuns(t, namedRun(t, "sft", runlogtest.Options{Type: "sft", Steps: 3}).Dir))
	p.waitText(`.lead[data-metric="loss"] .legend`, "held-out")
	p.waitCount(rewardChart, 0)
	if got := p.texts(".tabs a"); !slices.Equal(got, []string{"Curves", "Config"}) {
		t.Errorf("the tabs are %q", got)
	}
}

func TestBrowserLeavesRewardsOutOfDistillation(t *testing.T) {
	t.Parallel()
	run := namedRun(t, "student", runlogtest.Options{Type: "distill"})
	writeLog(t, run, metrics.StepsFile, `{"step":1,"teacher_kl":2,"loss":2,"reward_mean":0,"reward_std":0,"groups":2,"uniform_groups":2}`)
	p := openTab(t, serveRuns(t, run.Dir))
	p.find(`.lead[data-metric="teacher_kl"]`)
	p.waitCount(rewardChart+`, [data-metric="reward_std"], [data-metric="uniform_share"]`, 0)
	p.visit("/runs")
	p.waitTexts(".runs tbody .number", "–", "2")
}

func TestBrowserComparesTwoRuns(t *testing.T) {
	t.Parallel()
	slow := namedRun(t, "slow", runlogtest.Options{Steps: 4, LearningRate: 0.001})
	fast := namedRun(t, "fast", runlogtest.Options{Steps: 4, LearningRate: 0.002})
	p := openTab(t, serveRuns(t, slow.Dir, fast.Dir, namedRun(t, "other", runlogtest.Options{Steps: 1}).Dir))
	p.click(`[aria-label="Compare slow"]`)
	p.click(`[aria-label="Compare fast"]`)
	p.click("#compare")

	p.waitCount(rewardChart+" .line:not(.evaluation)", 2)
	p.waitText("#differences", "2 settings differ")
	want := []string{"project_nameslowfast", "trainer.learning_rate0.0010.002"}
	if p.texts("#differences a")[0] == "fast" {
		want = []string{"project_namefastslow", "trainer.learning_rate0.0020.001"}
	}
	if got := p.texts("#differences tbody tr"); !slices.Equal(got, want) {
		t.Errorf("the differences are %q, want %q", got, want)
	}

	rows, err := csv.NewReader(strings.NewReader(p.download("#export"))).ReadAll()
	if err != nil || len(rows) != 1+2*5 || !slices.Contains(rows[0], "reward_mean") { // step 0 has the first evaluation
		t.Errorf("the CSV has the rows %q, and the error %v", rows, err)
	}
	p.MustNavigateBack()
	p.waitCount(".runs input:checked", 2)
}

// download clicks an element, and returns the file that this saves.
func (p *tab) download(selector string) string {
	p.t.Helper()
	folder := p.t.TempDir()
	wait := p.Browser().Timeout(patience).WaitDownload(folder)
	p.click(selector)
	content, err := os.ReadFile(filepath.Join(folder, wait().GUID))
	p.check(err)
	return string(content)
}
