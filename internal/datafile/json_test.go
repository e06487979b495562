package datafile

import (
	"io"
	"runtime"
	"strings"
	"testing"
)

func TestObjectsInAnyLayout(t *testing.T) {
	wantTranscript(t, "f", "{\"a\":\"}\\\"\\\\\"}\n\n {}{\"b\":1},\n\uFEFF{}", `1 {"a":"}\"\\"}`, "3 {}", `3 {"b":1}`, "4 {}")
	wantTranscript(t, "f", "{\n\"a\": [\n{}\n]\n}\n{}", "1 {\n\"a\": [\n{}\n]\n}", "6 {}")
	wantTranscript(t, "f", "[{},\r\n{\"a\":[]},\r]\n", "1 {}", `2 {"a":[]}`)
	wantTranscript(t, "f", " [ ] ")
}

func TestABrokenLineDoesNotTakeTheRest(t *testing.T) {
	for _, broken := range []string{`{"a":"b`, `{"a":"b\`, `{"a":1`, `{"a":[1}`, `"text"`, `# note`, `[1]`} {
		wantTranscript(t, "f", "{}\n"+broken+"\n{}\n{}", "1 {}", "2 "+broken, "3 {}", "4 {}")
	}
	wantTranscript(t, "f", "{\"a\":1,\n{}\n{}", "f:1: the row that starts here is not valid JSON: on line 2", "3 {}")
	wantTranscript(t, "f", "{\n\"a\":\"caf\xe9\"}\n{}", "f:2: the text is not UTF-8", "3 {}")
	wantTranscript(t, "f", "{\"a\":1,\n\"a\":2}", `f:1: the row that starts here is not valid JSON: on line 2, the key "a" appears twice`)
}

func TestBrokenLists(t *testing.T) {
	wantTranscript(t, "f", "[{},\n{}", "1 {}", "2 {}", `f:2: the list has no closing "]"`)
	wantTranscript(t, "f", "[{},\n{\"a\":\"b", "1 {}", "f:2: the row is not valid JSON: a quote or bracket is not closed")
	wantTranscript(t, "f", "[{}\n{}]", "1 {}", `f:2: a "," or "]" is missing`)
	wantTranscript(t, "f", "[{}]\n[{}]", "1 {}", "f:2: there is more after the list")
	wantTranscript(t, "f", `["a","b"]`, "f:1: a row of the list must be a JSON object")
}

func TestNestingLimit(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth) }
	wantTranscript(t, "f", nested(maxDepth)+"\n"+nested(maxDepth+1), `1 {"a"`, "f:2: the row is nested deeper than the limit of 500")
}

func TestEndlessInputIsRefusedWithinTheLimitsMemory(t *testing.T) {
	for _, c := range []struct{ name, start, repeated, want string }{
		{"f", `{"a":"`, "x", "f:1: the row is longer than the limit of 64 MiB"},
		{"f", "{}", " ", "f:1: the blank space is longer than the limit"},
		{"f", "{}\n", "[", "f:2: the row is nested deeper"},
		{"f.csv", "a\n\"", "x\n", "f.csv:2: the row is longer than the limit of 64 MiB: look for a quote"},
		{"f.csv", "a\n", ",", "f.csv:2: the table has more than the limit of 16384 columns"},
	} {
		var last error
		used := allocatedBy(func() {
			for _, last = range Stream(io.MultiReader(strings.NewReader(c.start), endless(c.repeated)), c.name) {
				continue
			}
		})
		wantError(t, last, c.want)
		if used > maxRecordBytes*5/4 {
			t.Errorf("%q and then %q allocated %d MiB", c.start, c.repeated, used>>20)
		}
	}
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// unwritten is a pipe whose other end waits for an answer.
type unwritten struct{ *testing.T }

func (u unwritten) Read([]byte) (int, error) {
	u.Error("the reader waited for more than a row")
	return 0, io.EOF
}

func TestARowIsGivenBeforeTheNextIsRead(t *testing.T) {
	for _, start := range []string{"{}", "\n{}", "[{}", "text,id\nb,1\n"} {
		for _, err := range Stream(io.MultiReader(strings.NewReader(start), unwritten{t}), "stdin") {
			must(t, err)
			break
		}
	}
}
