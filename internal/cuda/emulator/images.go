package emulator

import (
	"compress/gzip"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// image is what a program hands to the driver, with the PTX to run in its place.
type image struct {
	name  string
	bytes []byte
	ptx   string
}

// library returns the file name under which the stand-in looks for the image's translation.
func (i image) library() string {
	hash := fnv.New64a()
	hash.Write(i.bytes)
	return fmt.Sprintf("%016x.so", hash.Sum64())
}

func shippedImages() ([]image, error) {
	folder, err := imageFolder()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var images []image
	for _, entry := range entries {
		stem, ok := strings.CutSuffix(entry.Name(), ".fatbin")
		if !ok {
			continue
		}
		next := image{name: stem}
		if next.bytes, err = os.ReadFile(filepath.Join(folder, entry.Name())); err != nil {
			return nil, err
		}
		if next.ptx, err = readCompressed(filepath.Join(folder, stem+".ptx.gz")); err != nil {
			return nil, err
		}
		images = append(images, next)
	}
	return images, nil
}

// imageFolder looks above this source file, or with -trimpath, above the working directory.
func imageFolder() (string, error) {
	_, start, _, _ := runtime.Caller(0)
	if !filepath.IsAbs(start) {
		start, _ = os.Getwd()
	}
	for folder := start; folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		images := filepath.Join(folder, "kernels", "cuda", "images")
		if _, err := os.Stat(images); err == nil {
			return images, nil
		}
	}
	return "", errors.New("emulator: kernels/cuda/images was not found: run this inside the repository")
}

func readCompressed(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	reader, err := gzip.NewReader(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	text, err := io.ReadAll(reader)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return string(text), nil
}
