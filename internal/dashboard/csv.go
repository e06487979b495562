package dashboard

import (
	"encoding/csv"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"lockstep/internal/runlog"
)

const maxExported = 32

// table is a run's numbers: by column, and then by step.
type table struct {
	run    *runlog.Run
	series runlog.Series
	evals  map[string]runlog.Eval
}

func (a *api) export(w http.ResponseWriter, r *http.Request) error {
	query := parametersOf(r)
	keys, withStats := strings.Split(query.Get("runs"), ","), query.flag("stats")
	if !query.given("runs") || len(keys) > maxExported {
		query.refuse("runs", "the keys of 1 to "+strconv.Itoa(maxExported)+" runs, with commas between")
	}
	if query.err != nil {
		return query.err
	}
	tables := make([]table, len(keys))
	for i, key := range keys {
		var err error
		if tables[i], err = a.table(key, withStats); err != nil {
			return err
		}
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="metrics.csv"`)
	writeCSV(csv.NewWriter(w), tables)
	return nil
}

func (a *api) table(key string, withStats bool) (t table, err error) {
	if t.run, err = a.readable(key); err != nil {
		return t, err
	}
	if t.series, err = t.run.Series("", withStats); err != nil {
		return t, err
	}
	t.run.ReadProgress()
	t.evals, err = t.run.Evals()
	return t, err
}

// writeCSV ignores errors, which can only mean that the client has gone.
func writeCSV(out *csv.Writer, tables []table) {
	var curves, evals []string
	for _, t := range tables {
		curves, evals = slices.AppendSeq(curves, maps.Keys(t.series.Values)), slices.AppendSeq(evals, maps.Keys(t.evals))
	}
	curves, evals = sortedSet(curves), sortedSet(evals)
	header := []string{"run", "run_id", "step"}
	for _, name := range curves {
		header = append(header, asText(name))
	}
	for _, name := range evals {
		header = append(header, asText("eval."+name))
	}
	_ = out.Write(header)
	for _, t := range tables {
		for _, step := range t.steps() {
			_ = out.Write(t.row(step, curves, evals))
		}
	}
	out.Flush()
}

func sortedSet[T int | string](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}

// steps includes 0 if the model was scored before training.
func (t table) steps() []int {
	steps := slices.Clone(t.series.Steps)
	for _, e := range t.evals {
		steps = append(steps, e.Steps...)
	}
	return sortedSet(steps)
}

func (t table) row(step int, curves, evals []string) []string {
	row := []string{asText(t.run.Name), asText(t.run.ID), strconv.Itoa(step)}
	for _, name := range curves {
		row = append(row, cell(t.series.Steps, t.series.Values[name], step))
	}
	for _, name := range evals {
		row = append(row, cell(t.evals[name].Steps, t.evals[name].Values, step))
	}
	return row
}

func cell(steps []int, values runlog.Column, step int) string {
	i, found := slices.BinarySearch(steps, step)
	if !found || i >= len(values) || math.IsNaN(values[i]) || math.IsInf(values[i], 0) {
		return ""
	}
	if whole := values[i]; whole == math.Trunc(whole) && math.Abs(whole) < 1e15 {
		return strconv.FormatFloat(whole, 'f', -1, 64)
	}
	return strconv.FormatFloat(values[i], 'g', -1, 64)
}

// formulaStart also looks after semicolons, tabs and line ends, where some spreadsheets begin a new cell.
var formulaStart = regexp.MustCompile(`(^|[;\t\r\n])([\s\p{Z}"]*[=+\-@＝＋－＠])`)

// asText puts an apostrophe before whatever a spreadsheet could take for a formula.
func asText(text string) string { return formulaStart.ReplaceAllString(text, "$1'$2") }
