package runlog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"lockstep/internal/metrics"
)

func runWith(t *testing.T, log []byte) *Run {
	r := &Run{Folder: t.TempDir()}
	for _, name := range []string{metrics.EpisodesFile, metrics.StepsFile, metrics.EvalsFile} {
		if err := os.WriteFile(filepath.Join(r.Folder, name), log, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

// offsetsOf follows a scan to its end, and returns what it found in the file's order.
func offsetsOf(t *testing.T, r *Run, s Scan) (offsets []int64) {
	for {
		found, progress, err := r.Episodes(t.Context(), s)
		if err != nil {
			t.Fatal(err)
		}
		for _, episode := range found {
			offsets = append(offsets, episode.Offset)
		}
		if s.Cursor = progress.Cursor; s.Cursor == 0 {
			break
		}
	}
	if s.Descending {
		slices.Reverse(offsets)
	}
	return offsets
}

func TestEveryStepIsFoundAmongLongAndDamagedLines(t *testing.T) {
	const steps = 12
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		var log []byte
		want := map[int][]int64{}
		for step := 1; step <= steps; step++ {
			for range random.IntN(4) {
				if random.IntN(3) == 0 {
					log = append(log, []string{"\n", "\x00\x00\x00\n", `{"step":99,"row":"cut` + "\n", "[1]\n"}[random.IntN(4)]...)
				}
				want[step] = append(want[step], int64(len(log)))
				length := []int{0, 10, 4096, blockBytes + 5000}[random.IntN(4)]
				log = fmt.Appendf(log, `{"row":%q,"step":%d}`+"\n", strings.Repeat("x", length), step)
			}
		}
		r := runWith(t, append(log, `{"step":12}`...))
		for step := 1; step <= steps+1; step++ {
			for _, descending := range []bool{false, true} {
				// Without patience, a scan pauses after every line.
				s := Scan{Filter: Filter{From: step, To: step}, Descending: descending, Limit: 2, Patience: time.Duration(seed%2) * time.Hour}
				if got := offsetsOf(t, r, s); !slices.Equal(got, want[step]) {
					t.Fatalf("seed %d, step %d, descending %t: got %v, want %v", seed, step, descending, got, want[step])
				}
			}
		}
	}
}

func TestALineOverTheLimitIsCountedAndPassed(t *testing.T) {
	first := `{"step":1}` + "\n"
	r := runWith(t, slices.Concat([]byte(first+`{"step":1,"row":"`), bytes.Repeat([]byte("x"), maxLine), []byte("\"}\n"+first)))
	found, progress, err := r.Episodes(t.Context(), Scan{Descending: true, Limit: 9, Patience: time.Hour})
	if len(found) != 2 || progress.Skipped != 1 || err != nil {
		t.Errorf("got %d episodes, %+v, %v", len(found), progress, err)
	}
	if _, err := r.Episode(int64(len(first)), 0, &Tokenizers{}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestAVisitIsNeverSplitBetweenScans(t *testing.T) {
	r := runWith(t, []byte(`{"step":1,"row":"a","reward":0}`+"\n"+`{"step":1,"row":"a","reward":1}`+"\n"+`{"step":1,"group":1,"row":"b"}`+"\n"))
	visits, _, err := r.Visits(t.Context(), Scan{Filter: Filter{Row: "a"}, Limit: 1})
	if len(visits) != 1 || visits[0].RewardMean != 0.5 || err != nil {
		t.Errorf("got %v, %v", visits, err)
	}
}

func TestContainsFoldAgreesWithLoweringTheText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	draw := func(most int) []byte {
		text := make([]byte, random.IntN(most))
		for i := range text {
			text[i] = "aAbB1"[random.IntN(5)]
		}
		return text
	}
	for range 5000 {
		text, word := draw(12), bytes.ToLower(draw(5))
		if got := containsFold(text, word); got != bytes.Contains(bytes.ToLower(text), word) {
			t.Fatalf("%q in %q: got %t", word, text, got)
		}
	}
}

func FuzzLogs(f *testing.F) {
	f.Add([]byte(`{"step":1,"loss":1,"messages":[{"role":"user","content":"a"}],"children":[{}]}`+"\n{\"step\":2}\n{"), "a")
	f.Fuzz(func(t *testing.T, log []byte, text string) {
		r := runWith(t, log)
		r.ReadProgress()
		series, err := r.Series(text, true)
		if _, evalsErr := r.Evals(); err != nil || evalsErr != nil {
			t.Fatal(err, evalsErr)
		}
		for name, column := range series.Values {
			if len(column) != len(series.Steps) {
				t.Errorf("%s has %d values for %d steps", name, len(column), len(series.Steps))
			}
		}
		up := offsetsOf(t, r, Scan{Filter: Filter{Text: text}})
		if down := offsetsOf(t, r, Scan{Filter: Filter{Text: text}, Descending: true}); !slices.Equal(up, down) {
			t.Errorf("got %v, and backwards %v", up, down)
		}
		for _, offset := range up {
			if _, err := r.Episode(offset, 0, &Tokenizers{}); err != nil {
				t.Errorf("the episode at %d is listed, but: %v", offset, err)
			}
		}
	})
}
