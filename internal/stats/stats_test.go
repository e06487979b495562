package stats

import (
	"math"
	"math/rand/v2"
	"testing"

	"lockstep/internal/jsonfile"
)

func ratios(pairs [][2]float64) []Ratio {
	var rows []Ratio
	for _, pair := range pairs {
		rows = append(rows, Ratio{pair[0], pair[1]})
	}
	return rows
}

func TestIntervalsEqualSciPysAndStatsmodels(t *testing.T) {
	var cases []struct {
		Kind          string
		After, Before [][2]float64
		Want          [3]float64
	}
	if err := jsonfile.Read("testdata/expected.json", &cases); err != nil || len(cases) == 0 {
		t.Fatal("no cases:", err)
	}
	estimators := map[string]func(after, before []Ratio) Estimate{
		"share":            func(rows, _ []Ratio) Estimate { return Share(rows) },
		"mean":             func(rows, _ []Ratio) Estimate { return Mean(rows) },
		"share_difference": ShareDifference,
		"mean_difference":  MeanDifference,
	}
	for i, c := range cases {
		e := estimators[c.Kind](ratios(c.After), ratios(c.Before))
		for field, got := range []float64{e.Value, e.Low, e.High} {
			if !(math.Abs(got-c.Want[field]) < 1e-9) {
				t.Errorf("case %d, %s: got %v, want %v", i, c.Kind, e, c.Want)
			}
		}
	}
}

func TestTooLittleEvidenceGivesAMeanNoInterval(t *testing.T) {
	for _, rows := range [][]Ratio{{{6, 2}}, {{6, 2}, {0, 0}}, {{3, 1}, {3, 1}}} {
		if e := Mean(rows); e.Value != 3 || !math.IsNaN(e.Low) || !math.IsNaN(e.High) {
			t.Errorf("%v: got %v", rows, e)
		}
	}
	if e := Share([]Ratio{{1, 1}}); e.High != 1 || !(e.Low > 0 && e.Low < 0.5) {
		t.Errorf("got %v", e)
	}
}

// drawShares returns the share of passes in so many samples of each row.
func drawShares(random *rand.Rand, chances []float64, samples int) []Ratio {
	rows := make([]Ratio, len(chances))
	for i, chance := range chances {
		rows[i].Count = 1
		for range samples {
			if random.Float64() < chance {
				rows[i].Sum += 1 / float64(samples)
			}
		}
	}
	return rows
}

func TestIntervalsCoverTheTruth(t *testing.T) {
	const trials, rows = 2000, 40
	random := rand.New(rand.NewPCG(1, 2))
	for _, samples := range []int{1, 8} {
		var shares, differences float64
		for range trials {
			// A row's chance is u before and the root of u after, for a uniform u: 1/2 and 2/3 on average.
			was, is := make([]float64, rows), make([]float64, rows)
			for i := range was {
				was[i] = random.Float64()
				is[i] = math.Sqrt(was[i])
			}
			before, after := drawShares(random, was, samples), drawShares(random, is, samples)
			if e := Share(after); e.Low <= 2.0/3 && 2.0/3 <= e.High {
				shares += 1.0 / trials
			}
			if e := ShareDifference(after, before); e.Low <= 1.0/6 && 1.0/6 <= e.High {
				differences += 1.0 / trials
			}
		}
		if shares < 0.93 || differences < 0.93 {
			t.Errorf("%d samples: %.3f of the shares and %.3f of the differences were covered", samples, shares, differences)
		}
	}
}
