package cuda

import (
	"fmt"

	"lockstep/kernels"
)

const (
	stagingBytes = 16 << 20
	// A long copy goes in pieces, so that one travels while the next is staged.
	pieceBytes = 2 << 20
	// Pieces start on cache lines, which the copy engines read fastest.
	pieceAlign = 64
)

// staging is the pinned memory that copies go through. The first used bytes belong to copies that may
// be in flight, and become free when the stream has been waited for.
type staging struct {
	pinned []byte
	used   int
}

// stage returns pinned memory for the next piece of a copy of size bytes, or nil after a failure.
func (b *backend) stage(size int) []byte {
	size = min(size, pieceBytes)
	if b.err != nil || b.staging.used+size > len(b.staging.pinned) && b.Sync() != nil {
		return nil
	}
	piece := b.staging.pinned[b.staging.used:][:size]
	b.staging.used += kernels.RoundUp(size, pieceAlign)
	return piece
}

func (b *backend) Upload(dst kernels.Buffer, src []byte) {
	b.requireNoCapture("Upload")
	require(len(src) <= dst.Size, "Upload of %d bytes to a buffer of %d", len(src), dst.Size)
	for done := 0; done < len(src); {
		piece := b.stage(len(src) - done)
		if piece == nil {
			return
		}
		copy(piece, src[done:])
		b.record(b.device.Upload(dst.Addr+uintptr(done), piece))
		done += len(piece)
	}
}

func (b *backend) Download(dst []byte, src kernels.Buffer) error {
	b.requireNoCapture("Download")
	require(len(dst) <= src.Size, "Download of %d bytes from a buffer of %d", len(dst), src.Size)
	if len(dst) == 0 {
		return b.Sync()
	}
	for done := 0; done < len(dst); {
		piece := b.stage(len(dst) - done)
		if piece == nil {
			return b.err
		}
		b.record(b.device.Download(piece, src.Addr+uintptr(done)))
		if err := b.Sync(); err != nil {
			return err
		}
		done += copy(dst[done:], piece)
	}
	return nil
}

// Alloc's failure does not stick: the caller may free memory, or ask for less.
func (b *backend) Alloc(size int) (kernels.Buffer, error) {
	b.requireNoCapture("Alloc")
	require(size >= 0, "Alloc of %d bytes", size)
	if b.err != nil {
		return kernels.Buffer{}, b.err
	}
	address, err := b.device.Alloc(max(size, 1)) // the driver refuses 0
	if err != nil {
		return kernels.Buffer{}, fmt.Errorf("cuda: %w", err)
	}
	b.buffers[address] = struct{}{}
	return kernels.Buffer{Addr: address, Size: size}, nil
}

func (b *backend) Free(buffer kernels.Buffer) {
	if buffer.Addr == 0 || b.Sync() != nil {
		return
	}
	_, live := b.buffers[buffer.Addr]
	require(live, "Free of a buffer that Alloc did not return, or that is already free")
	delete(b.buffers, buffer.Addr)
	b.record(b.device.Free(buffer.Addr))
}

// MatrixBytes is that of a row-major layout: the tiles are arranged on their way into shared memory.
func (b *backend) MatrixBytes(format kernels.Format, rows, cols int) int {
	if format != kernels.Plain {
		return layoutOf(format, cols).bytes(rows)
	}
	return rows * cols * kernels.BF16.Size()
}

func (b *backend) UploadMatrix(w kernels.Matrix, firstRow int, src []byte) {
	require(w.Format == kernels.Plain, "UploadMatrix to a %v matrix", w.Format)
	rowBytes := b.MatrixBytes(kernels.Plain, 1, w.Cols)
	require(len(src)%rowBytes == 0 && firstRow >= 0 && firstRow+len(src)/rowBytes <= w.Rows,
		"UploadMatrix of %d bytes at row %d of a %d×%d matrix", len(src), firstRow, w.Rows, w.Cols)
	b.Upload(w.Buf.Slice(firstRow*rowBytes, len(src)), src)
}
