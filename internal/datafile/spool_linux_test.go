package datafile

import (
	"bufio"
	"os"
	"testing"
)

func TestTheSpoolHasNoName(t *testing.T) {
	folder := t.TempDir()
	file, err := createUnnamed([]string{folder + "/missing", folder})
	must(t, err)
	entries, err := os.ReadDir(folder)
	must(t, err)
	wantEqual(t, len(entries), 0)
	must(t, file.Close())
}

func TestMemoryIsTheSpoolsLastResort(t *testing.T) {
	t.Setenv("TMPDIR", "/dev/shm")
	folders := spoolFolders("/no/such/train.csv")
	wantEqual(t, folders[len(folders)-2:], []string{"/no/such", "/dev/shm"})
	wantEqual(t, folders[0] == "/dev/shm", !inMemory("/dev/shm"))
}

func TestAFullDiskIsNamed(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(t, err)
	file := openSaved(t, "f.csv", "a\nb\n")
	file.spool.file, file.spool.writer = full, bufio.NewWriter(full)
	for _, err = range file.Records() {
		continue
	}
	wantError(t, err, "f.csv: cannot unpack the data into /dev (no space left on device): free some space, set TMPDIR")
}
