package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// upperTail is the quantile that bounds a two-sided 95% interval.
const upperTail = 0.975

// Estimate is a value and its interval. What the rows cannot tell is NaN.
type Estimate struct{ Value, Low, High float64 }

// Ratio is one row's part in a mean: the sum of its values, and their number, which may be 0.
type Ratio struct{ Sum, Count float64 }

// Share estimates the mean of values from 0 to 1, by Wilson's interval. Values between the two vary less
// than it assumes, so for them it errs on the wide side.
func Share(rows []Ratio) Estimate {
	p, n, z := pooled(rows), float64(len(rows)), distuv.UnitNormal.Quantile(upperTail)
	shrink := 1 + z*z/n
	centre := (p + z*z/(2*n)) / shrink
	half := z * math.Sqrt(p*(1-p)/n+z*z/(4*n*n)) / shrink
	return Estimate{p, centre - half, centre + half}.within(0, 1)
}

// ShareDifference estimates after less before, for shares of the same rows. As in Bonett and Price's
// interval, one row that gained and one that lost are added, which keeps it open when all rows agree.
func ShareDifference(after, before []Ratio) Estimate {
	changes := []float64{1, -1}
	for i := range after {
		changes = append(changes, after[i].Sum/after[i].Count-before[i].Sum/before[i].Count)
	}
	centre, deviation := stat.PopMeanStdDev(changes, nil)
	half := distuv.UnitNormal.Quantile(upperTail) * deviation / math.Sqrt(float64(len(changes)))
	return Estimate{pooled(after) - pooled(before), centre - half, centre + half}.within(-1, 1)
}

func (e Estimate) within(least, most float64) Estimate {
	return Estimate{e.Value, max(min(e.Low, e.Value), least), min(max(e.High, e.Value), most)}
}

// Mean estimates the mean of all the rows' values, by Student's t with errors clustered by row.
// Rows that all agree tell nothing of the spread, and give no interval.
func Mean(rows []Ratio) Estimate {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r Ratio) bool { return r.Count == 0 })
	return student(pooled(rows), influences(rows))
}

// MeanDifference estimates after less before, for means over the same rows.
func MeanDifference(after, before []Ratio) Estimate {
	var is, was []Ratio
	for i := range after {
		if after[i].Count+before[i].Count > 0 {
			is, was = append(is, after[i]), append(was, before[i])
		}
	}
	changes := influences(is)
	for i, old := range influences(was) {
		changes[i] -= old
	}
	return student(pooled(is)-pooled(was), changes)
}

func total(rows []Ratio) (all Ratio) {
	for _, row := range rows {
		all.Sum += row.Sum
		all.Count += row.Count
	}
	return all
}

func pooled(rows []Ratio) float64 {
	all := total(rows)
	return all.Sum / all.Count
}

// influences returns how far each row pulls the mean. With one value a row, those are its deviations.
func influences(rows []Ratio) []float64 {
	mean, meanCount := pooled(rows), total(rows).Count/float64(len(rows))
	pulls := make([]float64, len(rows))
	for i, row := range rows {
		pulls[i] = (row.Sum - mean*row.Count) / meanCount
	}
	return pulls
}

func student(value float64, influences []float64) Estimate {
	n := float64(len(influences))
	if n < 2 || slices.Min(influences) == slices.Max(influences) {
		return Estimate{value, math.NaN(), math.NaN()}
	}
	t := distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(upperTail)
	half := t * stat.StdDev(influences, nil) / math.Sqrt(n)
	return Estimate{value, value - half, value + half}
}
