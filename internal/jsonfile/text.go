package jsonfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText returns a file as UTF-8. One of more than limit bytes is refused unread.
func ReadText(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path) // before opening, which on a named pipe would wait for ever
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file", path)
	case info.Size() > limit:
		return nil, fmt.Errorf("%s is larger than %g MiB, the limit for such a file: download or save it again", path, float64(limit)/(1<<20))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	decoded := transform.NewReader(io.LimitReader(file, info.Size()), unicode.BOMOverride(transform.Nop))
	if _, err := text.ReadFrom(decoded); err != nil {
		return nil, err
	}
	if err := CheckNotPlaceholder(text.Bytes()); err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return text.Bytes(), nil
}

// CheckNotPlaceholder knows, by its first bytes, what a clone or a download may leave in place of a model's
// file. The error reads on from the file's name.
func CheckNotPlaceholder(opening []byte) error {
	opening = bytes.ToLower(bytes.TrimSpace(opening[:min(len(opening), 64)]))
	switch {
	case bytes.HasPrefix(opening, []byte("version https://git-lfs")):
		return errors.New("is a Git LFS pointer, not the file itself: run `git lfs pull` in that repository")
	case bytes.HasPrefix(opening, []byte("<!doctype html")), bytes.HasPrefix(opening, []byte("<html")):
		return errors.New("is a web page, not the file itself: download it again (on the hub, from /resolve/ and not /blob/)")
	}
	return nil
}
