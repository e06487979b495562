package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"strings"

	"lockstep/internal/safetensors"
)

// verify returns errCorrupt if the etag has the form of a checksum, and is not that of the content.
func verify(content io.ReaderAt, size int64, etag string) error {
	want, err := hex.DecodeString(etag)
	var digest hash.Hash
	switch {
	case err == nil && len(want) == sha256.Size:
		digest = sha256.New()
	case err == nil && len(want) == sha1.Size:
		digest = sha1.New()
		digest.Write(fmt.Appendf(nil, "blob %d\x00", size))
	default:
		return nil
	}
	if _, err := io.Copy(digest, io.NewSectionReader(content, 0, size)); err != nil {
		return err
	}
	if string(digest.Sum(nil)) != string(want) {
		return errCorrupt
	}
	return nil
}

// isCached is false for weights that were cut short in the cache, so that they are fetched again. Their
// checksum is not taken again, which would add many seconds to every start.
func isCached(path string) bool {
	cut := strings.HasSuffix(path, ".safetensors") && safetensors.IsCut(path)
	return !cut && isFile(path)
}

// checkUnchanged compares a cached file with the checksum that its blob is named by. One that differs is left
// as it is, since it may have been edited on purpose.
func checkUnchanged(path string) error {
	blob, err := filepath.EvalSymlinks(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil // an optional file
	}
	if err == nil {
		err = verifyBlob(blob)
	}
	if errors.Is(err, errCorrupt) {
		return fmt.Errorf("%s was damaged or edited after its download: delete %s to download it again, "+
			"or give its folder in place of the name to use it as it is", path, blob)
	}
	return err
}

func verifyBlob(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return verify(file, info.Size(), filepath.Base(path))
}

// checkSmallFiles checks all of a cached model but its weights.
func checkSmallFiles(dir string) error {
	for _, name := range append(optionalFiles(), configFile, safetensors.IndexFile) {
		if err := checkUnchanged(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// lostBlob reports whether a file of the model in dir is a link to a blob that has been deleted.
func lostBlob(dir string) bool {
	for _, name := range optionalFiles() {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); err == nil && !isFile(path) {
			return true
		}
	}
	return false
}
