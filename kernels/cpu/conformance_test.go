package cpu

import (
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"runtime"
	"slices"
	"testing"

	"lockstep/kernels"
	"lockstep/kernels/kerneltest"
)

var full = flag.Bool("full", false, "add long sequences and the shapes of real models, which takes minutes")

var only = flag.String("instructions", "", "the one instruction set to test; the others are skipped")

var instructionSets = []string{"avx512", "avx2", "neon", "portable"}

// open skips the test if the processor lacks the instruction set, unless that was asked for by name.
func open(t testing.TB, o Options) kernels.Backend {
	t.Helper()
	if *only != "" && o.Instructions != "" && o.Instructions != *only {
		t.Skip("left out by -instructions")
	}
	b, err := Open(o)
	if errors.Is(err, ErrInstructions) && *only == "" {
		t.Skip(err)
	}
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// witness keeps a checksum of everything that is downloaded.
type witness struct {
	kernels.Backend
	checksum uint32
}

func (w *witness) Download(dst []byte, src kernels.Buffer) error {
	err := w.Backend.Download(dst, src)
	w.checksum = crc32.Update(w.checksum, crc32.IEEETable, withPositiveNaNs(dst))
	return err
}

// An invalid operation gives a negative NaN on x86-64, and a positive one on arm64.
func withPositiveNaNs(floats []byte) []byte {
	const signBit, quietNaN = 1 << 31, 0x7fc00000
	result := slices.Clone(floats)
	for word := range slices.Chunk(result, 4) {
		if len(word) == 4 && binary.LittleEndian.Uint32(word) == signBit|quietNaN {
			binary.LittleEndian.PutUint32(word, quietNaN)
		}
	}
	return result
}

// runCheck returns the checksum of all results of a check, which must pass.
func runCheck(t *testing.T, check kerneltest.Check, instructions string, threads int) uint32 {
	t.Helper()
	w := &witness{Backend: open(t, Options{Threads: threads, Instructions: instructions})}
	if err := check.Run(w); err != nil {
		t.Fatalf("%s: %v", w.Info().Detail, err)
	}
	t.Logf("checksum %08x", w.checksum) // to compare machines and compilers
	return w.checksum
}

// Every check passes on every instruction set, with 1 and 3 threads, and all those runs have the same
// bits, except for portable kernels that lack a fused multiply-add.
func TestConformance(t *testing.T) {
	size := kerneltest.Quick
	if *full {
		size = kerneltest.Full
	}
	for _, check := range kerneltest.Checks(size) {
		t.Run(check.Name, func(t *testing.T) {
			fusedChecksums := map[uint32][]string{}
			for _, set := range instructionSets {
				t.Run(set, func(t *testing.T) {
					checksum := runCheck(t, check, set, 3)
					if !testing.Short() && runCheck(t, check, set, 1) != checksum {
						t.Error("1 and 3 threads give different bits")
					}
					if set != "portable" || runtime.GOARCH == "arm64" {
						fusedChecksums[checksum] = append(fusedChecksums[checksum], set)
					}
				})
			}
			if len(fusedChecksums) > 1 {
				t.Errorf("instruction sets give different bits: %v", fusedChecksums)
			}
		})
	}
}
