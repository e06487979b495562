package metrics

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func readFile(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestLogprobsSurviveAReaderWithOnlyFloat64(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	logprobs := []float32{0, -math.SmallestNonzeroFloat32, -math.MaxFloat32}
	for range 10000 {
		logprobs = append(logprobs, -float32(math.Exp(5*random.NormFloat64())))
	}
	dir := t.TempDir()
	if err := Append(dir, Step{}, []Episode{{Trajectory: Trajectory{Sequences: []Sequence{{Logprobs: logprobs}}}}}); err != nil {
		t.Fatal(err)
	}
	var back struct {
		Sequences []struct{ Logprobs []float64 }
	}
	if err := json.Unmarshal(readFile(t, dir, EpisodesFile), &back); err != nil {
		t.Fatal(err)
	}
	for i, want := range logprobs {
		if got := float32(back.Sequences[0].Logprobs[i]); math.Float32bits(got) != math.Float32bits(want) {
			t.Fatalf("%v came back as %v", want, got)
		}
	}
}

func TestStepsAreAppendedWithNullForWhatIsMissing(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []Step{{Step: 1}, {Step: 2, RL: &RL{RewardMean: Number(math.NaN()), KL: Number(math.Inf(1))}}} {
		if err := Append(dir, step, nil); err != nil {
			t.Fatal(err)
		}
	}
	supervised, reinforced, _ := strings.Cut(string(readFile(t, dir, StepsFile)), "\n")
	if !strings.Contains(supervised, `"grad_norm":0`) || strings.Contains(supervised, "reward_mean") {
		t.Errorf("a supervised step is %s", supervised)
	}
	for _, want := range []string{`"step":2`, `"reward_mean":null`, `"kl":null`, `"logprob_gap":0`} {
		if !strings.Contains(reinforced, want) {
			t.Errorf("%s lacks %s", reinforced, want)
		}
	}
}
