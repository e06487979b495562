package datafile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// parquet-go allocates whatever size a file claims, and running out of memory cannot be recovered
// from. So the sizes are checked here before it sees them.

func checkFooter(source *io.SectionReader) error {
	var tail [8]byte
	end := source.Size() - int64(len(tail))
	if _, err := source.ReadAt(tail[:], end); err != nil || string(tail[4:]) != parquetMagic {
		return errors.New("the Parquet file is cut short: copy or download it again")
	}
	size := int64(binary.LittleEndian.Uint32(tail[:]))
	if size > end {
		return damaged("its footer is larger than the file")
	}
	if size > maxFooterBytes {
		return fmt.Errorf("the Parquet footer is larger than the limit of %d MiB: write the file with a larger row_group_size", maxFooterBytes>>20)
	}
	_, err := decodeThrift(&format.FileMetaData{}, io.NewSectionReader(source, end-size, size))
	return err
}

// decodeThrift decodes the struct that source starts with, and returns its size.
func decodeThrift(into any, source *io.SectionReader) (int64, error) {
	buffered := bufio.NewReader(source)
	reader := &boundedThrift{
		thriftReader: new(thrift.CompactProtocol).NewReader(buffered),
		size:         min(source.Size(), maxPageBytes),
	}
	if err := thrift.NewDecoder(reader).Decode(into); err != nil {
		return 0, damaged(err)
	}
	read, err := source.Seek(0, io.SeekCurrent) // reader.BytesRead leaves out the fields that were skipped
	return read - int64(buffered.Buffered()), err
}

type thriftReader = thrift.Reader

// boundedThrift refuses a list or a string that is longer than what holds it.
type boundedThrift struct {
	thriftReader
	size int64
}

func (r *boundedThrift) check(length int, err error) error {
	if err == nil && (length < 0 || int64(length) > r.size) {
		return fmt.Errorf("a length of %d within %d bytes", length, r.size)
	}
	return err
}

func (r *boundedThrift) ReadList() (thrift.List, error) {
	list, err := r.thriftReader.ReadList()
	return list, r.check(int(list.Size), err)
}

func (r *boundedThrift) ReadBytes() ([]byte, error) {
	length, err := r.ReadLength()
	if err := r.check(length, err); err != nil {
		return nil, err
	}
	content := make([]byte, length)
	_, err = io.ReadFull(r.Reader(), content)
	return content, err
}

func (r *boundedThrift) ReadString() (string, error) {
	content, err := r.ReadBytes()
	return string(content), err
}

// checkPages walks through the page headers of a column in a row group.
func checkPages(source *io.SectionReader, chunk *format.ColumnMetaData) error {
	if chunk.Codec == format.LZO || chunk.Codec == format.Lz4 {
		return fmt.Errorf("the Parquet file is compressed with the outdated %s: write it again with snappy or zstd", chunk.Codec)
	}
	at := chunk.DataPageOffset
	if chunk.DictionaryPageOffset != 0 {
		at = chunk.DictionaryPageOffset
	}
	if at < 0 || chunk.TotalCompressedSize < 0 || chunk.TotalCompressedSize > source.Size()-at {
		return damaged("a column lies outside the file")
	}
	for end := at + chunk.TotalCompressedSize; at < end; {
		var header format.PageHeader
		size, err := decodeThrift(&header, io.NewSectionReader(source, at, end-at))
		if err != nil {
			return err
		}
		body := io.NewSectionReader(source, at+size, int64(header.CompressedPageSize))
		if at += size + body.Size(); header.CompressedPageSize < 0 || header.UncompressedPageSize < 0 || at > end {
			return damaged("a page lies outside its column")
		}
		if err := checkPage(&header, chunk.Codec, body); err != nil {
			return err
		}
	}
	return nil
}

func checkPage(header *format.PageHeader, codec format.CompressionCodec, body *io.SectionReader) error {
	v2 := &header.DataPageHeaderV2.V
	values := max(header.DataPageHeader.V.NumValues, v2.NumValues, header.DictionaryPageHeader.V.NumValues)
	if max(header.CompressedPageSize, header.UncompressedPageSize) > maxPageBytes || values > maxPageBytes/8 {
		return fmt.Errorf("a Parquet page is larger than the limit of %d MiB: write the file with a smaller row_group_size", maxPageBytes>>20)
	}
	if v2.IsCompressed.Valid && !v2.IsCompressed.V {
		return nil
	}
	levels := int64(v2.RepetitionLevelsByteLength) + int64(v2.DefinitionLevelsByteLength) // never compressed
	if levels < 0 || levels > body.Size() {
		return damaged("a page is shorter than its levels")
	}
	if !expandsWithin(codec, io.NewSectionReader(body, levels, body.Size()-levels), uint64(header.UncompressedPageSize)) {
		return damaged("a page does not unpack to its stated size")
	}
	return nil
}

// expandsWithin covers the codecs that state a size of their own, and LZ4, for which parquet-go
// doubles its buffer for ever if a block is broken.
func expandsWithin(codec format.CompressionCodec, compressed *io.SectionReader, size uint64) bool {
	head, err := io.ReadAll(io.LimitReader(compressed, zstd.HeaderMaxSize))
	if err != nil || len(head) == 0 {
		return err == nil
	}
	switch codec {
	case format.Snappy:
		claimed, _ := binary.Uvarint(head)
		return claimed <= size
	case format.Zstd:
		var frame zstd.Header
		return frame.Decode(head) == nil && frame.FrameContentSize <= size
	case format.Lz4Raw:
		block := make([]byte, compressed.Size())
		if _, err = compressed.ReadAt(block, 0); err == nil {
			_, err = lz4.UncompressBlock(block, make([]byte, size))
		}
	}
	return err == nil
}
