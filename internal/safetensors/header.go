package safetensors

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	format "github.com/nlpodyssey/safetensors"

	"lockstep/internal/jsonfile"
)

// A published model has a few thousand tensors at most, in a header of a few hundred KiB.
const (
	maxHeaderBytes = 16 << 20
	maxTensors     = 50_000
	maxEntryBytes  = 4 << 10 // of one tensor's name, and of its description

	lengthBytes = 8 // the header's length comes first
)

var errCut = errors.New("is cut short")

// span is a tensor as the header describes it.
type span struct {
	name       string
	dtype      DType
	shape      []int
	start, end int64
}

func damaged(cause string, args ...any) error {
	return fmt.Errorf("is damaged (%s): download or save it again", fmt.Sprintf(cause, args...))
}

func cutShort(size, needed int64) error {
	return fmt.Errorf("%w (it has %d bytes, and needs %d): download or save it again", errCut, size, needed)
}

// readHeader returns tensors that cover the rest of the file exactly, with their places in the file.
// An error reads on from the file's name.
func readHeader(file io.ReaderAt, size int64) ([]span, error) {
	opening := make([]byte, min(size, 64))
	if _, err := file.ReadAt(opening, 0); err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if size <= lengthBytes {
		return nil, cutShort(size, lengthBytes+int64(len("{}")))
	}
	length := binary.LittleEndian.Uint64(opening)
	if length > maxHeaderBytes {
		return nil, whyNoHeader(opening, length)
	}
	dataStart := lengthBytes + int64(length)
	if size < dataStart {
		return nil, cutShort(size, dataStart)
	}
	spans, err := parseHeader(bufio.NewReader(io.NewSectionReader(file, lengthBytes, int64(length))))
	if err != nil {
		return nil, err
	}
	return spans, place(spans, dataStart, size)
}

func whyNoHeader(opening []byte, length uint64) error {
	if err := jsonfile.CheckNotPlaceholder(opening); err != nil {
		return err
	}
	if opening[lengthBytes] != '{' {
		return errors.New("is not a safetensors file: download it again, or load it in PyTorch and call save_pretrained")
	}
	return fmt.Errorf("has a header of %d bytes, and the limit is %d MiB: download or save it again, in smaller shards",
		length, maxHeaderBytes>>20)
}

// parseHeader holds one entry at a time. The decoder refuses a name that comes twice.
func parseHeader(header io.Reader) ([]span, error) {
	decoder := jsontext.NewDecoder(header)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil, damaged("its header is not a JSON object")
	}
	var spans []span
	entries := new(jsontext.Decoder) // one for all, which keeps its buffers
	for {
		token, err := decoder.ReadToken()
		switch {
		case err != nil:
			return nil, damaged("header: %.200v", err)
		case token.Kind() == '}':
			if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
				return nil, damaged("something follows its header's JSON")
			}
			return spans, nil
		case token.String() == "__metadata__":
			if err := decoder.SkipValue(); err != nil {
				return nil, damaged("header: %.200v", err)
			}
			continue
		case len(spans) == maxTensors:
			return nil, fmt.Errorf("has more than %d tensors, which is the limit: save it again in smaller shards", maxTensors)
		}
		s, err := parseSpan(decoder, entries, token.String())
		if err != nil {
			return nil, err
		}
		spans = append(spans, s)
	}
}

func parseSpan(decoder, entries *jsontext.Decoder, name string) (span, error) {
	var entry struct {
		DType   string   `json:"dtype"`
		Shape   []int    `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	text, err := decoder.ReadValue()
	if len(name) > maxEntryBytes || len(text) > maxEntryBytes {
		return span{}, damaged("the entry of tensor %.100q is longer than %d bytes", name, maxEntryBytes)
	}
	if err == nil {
		entries.Reset(bytes.NewReader(text))
		err = jsonv2.UnmarshalDecode(entries, &entry)
	}
	if err != nil || entry.DType == "" || entry.Shape == nil {
		return span{}, damaged("tensor %.100q has no valid dtype, shape and data_offsets", name)
	}
	s := span{name: name, shape: entry.Shape, start: entry.Offsets[0], end: entry.Offsets[1]}
	if s.dtype, err = format.ParseDType(entry.DType); err != nil {
		return span{}, fmt.Errorf("has tensor %.100q of type %.20q, which is not read: use a bf16, fp16 or fp32 release", name, entry.DType)
	}
	if size, ok := s.bytesOfShape(); !ok || s.start < 0 || s.end < s.start || s.end-s.start != size {
		return span{}, damaged("tensor %.100q of shape %v does not fit its data_offsets %v", name, s.shape, entry.Offsets)
	}
	return s, nil
}

// bytesOfShape reports false for a negative extent and for an overflow.
func (s span) bytesOfShape() (int64, bool) {
	size := int64(s.dtype.Size())
	for _, extent := range s.shape {
		if extent < 0 || (extent > 0 && size > math.MaxInt64/int64(extent)) {
			return 0, false
		}
		size *= int64(extent)
	}
	return size, true
}

// place sorts the spans, and counts their offsets from the start of the file.
func place(spans []span, dataStart, size int64) error {
	slices.SortStableFunc(spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end))
	})
	end := dataStart
	for i := range spans {
		s := &spans[i]
		if s.start != end-dataStart {
			return damaged("tensor %.100q overlaps the one before it, or leaves a gap", s.name)
		}
		if s.end > math.MaxInt64-dataStart {
			return damaged("tensor %.100q ends beyond any file", s.name)
		}
		s.start, s.end = end, dataStart+s.end
		end = s.end
	}
	if size < end {
		return cutShort(size, end)
	}
	if size > end {
		return damaged("%d bytes follow its last tensor", size-end)
	}
	return nil
}
