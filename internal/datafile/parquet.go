package datafile

import (
	"errors"
	"io"
)

func readParquet(*io.SectionReader, *output) error { return errors.New("Parquet is not read yet") }

func readParquetStream(io.Reader, string, *output) error { return readParquet(nil, nil) }
