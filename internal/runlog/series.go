package runlog

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"lockstep/internal/metrics"
)

// maxSeries bounds the memory for a log whose keys keep changing.
const maxSeries = 1000

// Series holds the curves of a stretch of steps.
type Series struct {
	Cursor string            `json:"cursor"` // asks for the steps after these
	Reset  bool              `json:"reset"`  // the log was rewound, so these replace all earlier ones
	Steps  []int             `json:"steps"`
	Values map[string]Column `json:"series"` // a value for each step
}

// Series returns the steps after cursor, or all for "". Those of an environment's stats are many, and optional.
func (r *Run) Series(cursor string, withStats bool) (Series, error) {
	s := Series{Steps: []int{}, Values: map[string]Column{}}
	err := withLog(r.Folder, metrics.StepsFile, func(log *logFile) error {
		var offset int64
		if _, err := fmt.Sscanf(cursor, "%d-", &offset); cursor != "" && (err != nil || log.cursorAt(offset) != cursor) {
			offset, s.Reset = 0, true
		}
		for next := range log.forward(offset, log.size) {
			s.add(stepValues(next.text, withStats))
			offset = next.end
		}
		s.Cursor = log.cursorAt(offset)
		return nil
	})
	for name, column := range s.Values {
		s.Values[name] = column.padded(len(s.Steps))
	}
	return s, err
}

// cursorAt joins an offset to a checksum of the bytes before it, which differs once the log has been rewound.
func (l *logFile) cursorAt(offset int64) string {
	if offset < 0 || offset > l.size {
		return ""
	}
	tail := make([]byte, min(offset, 1024))
	_, _ = l.file.ReadAt(tail, offset-int64(len(tail))) // a short read gives another checksum, as it should
	return fmt.Sprintf("%d-%08x", offset, crc32.ChecksumIEEE(tail))
}

func (s *Series) add(values map[string]float64) {
	step, ok := values["step"]
	if !ok {
		return
	}
	delete(values, "step")
	for name, value := range values {
		if column, known := s.Values[name]; known || len(s.Values) < maxSeries {
			s.Values[name] = append(column.padded(len(s.Steps)), value)
		}
	}
	s.Steps = append(s.Steps, int(step))
}

// stepValues returns the numbers in a line of metrics.jsonl, with those that follow from them.
func stepValues(text []byte, withStats bool) map[string]float64 {
	var fields struct {
		Stats jsontext.Value `json:"stats"`
		Rest  map[string]any `json:",embed"` //nolint:staticcheck // an option of the second version of package json
	}
	if decode(text, &fields) != nil {
		return nil
	}
	var stats map[string]any
	if withStats && decode(fields.Stats, &stats) == nil && fields.Rest != nil {
		fields.Rest["stats"] = stats
	}
	values := make(map[string]float64, 2*len(fields.Rest)+len(stats))
	collectNumbers(values, "", fields.Rest)
	derive(values)
	return values
}

func collectNumbers(values map[string]float64, prefix string, fields map[string]any) {
	for key, value := range fields {
		switch v := value.(type) {
		case float64:
			values[prefix+key] = v
		case map[string]any:
			collectNumbers(values, prefix+key+".", v)
		}
	}
}

var ratios = []struct{ name, over, under string }{
	{"length_mean", "tokens_sampled", "episodes"},
	{"truncated_share", "truncated", "episodes"},
	{"uniform_share", "uniform_groups", "groups"},
	{"tokens_per_second", "tokens_trained", "step_seconds"},
	{"tokens_per_second", "tokens_sampled", "step_seconds"},
}

func derive(values map[string]float64) {
	for _, r := range ratios {
		if over, ok := values[r.over]; ok && values[r.under] > 0 {
			values[r.name] = over / values[r.under]
		}
	}
	if seconds, ok := values["step_seconds"]; ok {
		values["train_seconds"] = max(seconds-values["sample_seconds"], 0)
	}
}

func (c Column) padded(length int) Column {
	return append(c, slices.Repeat(Column{math.NaN()}, length-len(c))...)
}

// Column is a list of numbers, with NaN where one is missing. That is null in JSON.
type Column []float64

// MarshalJSON implements json.Marshaler, several times faster than a list of metrics.Number would.
func (c Column) MarshalJSON() ([]byte, error) {
	text := []byte{'['}
	for i, value := range c {
		if i > 0 {
			text = append(text, ',')
		}
		if math.IsNaN(value) || math.IsInf(value, 0) {
			text = append(text, "null"...)
		} else {
			text = strconv.AppendFloat(text, value, 'g', -1, 64)
		}
	}
	return append(text, ']'), nil
}
