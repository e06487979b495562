package datafile

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestParquetValuesThatJSONCannotHold(t *testing.T) {
	wantTranscript(t, "f", stored(t, "faults.parquet"),
		`1 {"score":null,"image":"a"}`,
		`f:2: the column "score" holds an infinite number`,
		`f:3: the column "image" holds bytes that are not UTF-8 text`,
		`4 {"score":2.0,"image":"c"}`)
	wantTranscript(t, "f", stored(t, "empty.parquet"))
}

func TestCutParquet(t *testing.T) {
	whole := stored(t, "chat.default.parquet")
	for _, size := range []int{4, 8, len(whole) / 2, len(whole) - 1} {
		wantTranscript(t, "f", whole[:size], "f: the Parquet file is cut short")
	}
}

func TestAParquetChecksumFindsAChangedValue(t *testing.T) {
	damaged := []byte(stored(t, "chat.checksums.parquet"))
	damaged[30] ^= 1
	wantTranscript(t, "f", string(damaged), "f:1: the Parquet file is damaged (crc32")
}

func TestAParquetFooterCannotAskForMuchMemory(t *testing.T) {
	const schemaOfTwoBillionColumns = "\x29\xfc\xff\xff\xff\xff\x07"
	wantTranscript(t, "f", "PAR1"+schemaOfTwoBillionColumns+"\x07\x00\x00\x00PAR1", "f: the Parquet file is damaged (")
}

// Without checksums a changed byte may change a value unnoticed, but never the number of rows.
func TestDamagedParquetLosesNoRowSilently(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, form := range []string{"default", "groups", "pages", "v2", "lz4"} {
		whole := stored(t, "chat."+form+".parquet")
		wantEqual(t, len(transcript(strings.NewReader(whole), "f")), 30)
		for range 100 {
			damaged := []byte(whole)
			at := len(parquetMagic) + random.IntN(len(whole)-len(parquetMagic))
			damaged[at] = byte(random.Uint32())
			var got []string
			used := allocatedBy(func() { got = transcript(strings.NewReader(string(damaged)), "f") })
			refused := slices.ContainsFunc(got, func(entry string) bool { return strings.HasPrefix(entry, "f:") })
			if !refused && len(got) != 30 || used > maxPageBytes {
				t.Errorf("%s with %#x at %d gave %d rows and allocated %d MiB", form, damaged[at], at, len(got), used>>20)
			}
		}
	}
}
