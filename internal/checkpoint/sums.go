package checkpoint

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// sumsFile lists the SHA-256 of every other file, as sha256sum writes and checks them.
const sumsFile = "SHA256SUMS"

// maxSumsBytes is room for hundreds of files.
const maxSumsBytes = 64 << 10

var sumLine = regexp.MustCompile(`^([0-9a-f]{64})  (\w[\w.-]*)\n$`)

// writeSums lists the header last, so that a list that was cut after any line is seen to be.
func writeSums(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var names []string
	for _, entry := range entries {
		if entry.Name() != headerFile {
			names = append(names, entry.Name())
		}
	}
	names = append(names, headerFile)
	sums, err := sumFiles(folder, names)
	if err != nil {
		return err
	}
	var text []byte
	for i, name := range names {
		text = fmt.Appendf(text, "%s  %s\n", sums[i], name)
	}
	return os.WriteFile(filepath.Join(folder, sumsFile), text, 0o666)
}

func checkSums(folder string) error {
	file, err := open(folder, sumsFile)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxSumsBytes))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	names, wanted, err := parseSums(string(text))
	if err != nil {
		return err
	}
	sums, err := sumFiles(folder, names)
	if err != nil {
		return err
	}
	for i, name := range names {
		if sums[i] != wanted[i] {
			return fmt.Errorf("%s does not match its checksum", name)
		}
	}
	return nil
}

func parseSums(text string) (names, sums []string, err error) {
	for line := range strings.Lines(text) {
		fields := sumLine.FindStringSubmatch(line)
		if fields == nil {
			return nil, nil, fmt.Errorf("%s:%d is not a checksum and a file's name", sumsFile, len(names)+1)
		}
		sums, names = append(sums, fields[1]), append(names, fields[2])
	}
	if len(names) == 0 || names[len(names)-1] != headerFile {
		return nil, nil, fmt.Errorf("%s is cut short", sumsFile)
	}
	return names, sums, nil
}

func sumFiles(folder string, names []string) ([]string, error) {
	sums, errs := make([]string, len(names)), make([]error, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() { sums[i], errs[i] = sumFile(folder, name) })
	}
	group.Wait()
	return sums, errors.Join(errs...)
}

func sumFile(folder, name string) (string, error) {
	file, err := open(folder, name)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%x", hash.Sum(nil)), errors.Join(err, file.Close())
}

func open(folder, name string) (*os.File, error) {
	file, err := os.Open(filepath.Join(folder, name))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s is missing", name)
	}
	return file, err
}
