package datafile

import (
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
)

// A gzipReader expands all the members of an archive, up to the limit, and explains its errors.
type gzipReader struct {
	archive    *gzip.Reader
	compressed countingReader
	expanded   int64
}

func newGzipReader(r io.Reader) (*gzipReader, error) {
	g := &gzipReader{compressed: countingReader{reader: r}}
	var err error
	g.archive, err = gzip.NewReader(&g.compressed)
	return g, explainGzip(err)
}

func (g *gzipReader) Read(p []byte) (int, error) {
	n, err := g.archive.Read(p)
	if g.expanded += int64(n); expandsTooFar(g.compressed.count, g.expanded) {
		return 0, errExpanded
	}
	return n, explainGzip(err)
}

func explainGzip(err error) error {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the gzip file is cut short: copy or download it again")
	case corrupt, errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader):
		return fmt.Errorf("the gzip file is damaged (%w): copy or download it again", err)
	}
	return err
}

type countingReader struct {
	reader io.Reader
	count  int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	c.count += int64(n)
	return n, err
}
