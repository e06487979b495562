package safetensors

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// ModelDigest stands for the weights in a model's folder, however they are sharded. It is a SHA-256 of each
// tensor's CRC-32C, which reads every weight at the speed of memory.
func ModelDigest(dir string) (string, error) {
	weights, err := OpenModel(dir)
	if err != nil {
		return "", err
	}
	names := weights.Names()
	sums := make([]uint32, len(names))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		group.Go(func() error {
			t, _ := weights.Tensor(name)
			var err error
			sums[i], err = tensorChecksum(t)
			return err
		})
	}
	err = errors.Join(group.Wait(), weights.Close())
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, names, sums))), err
}

// tensorChecksum holds only a little of the tensor at a time.
func tensorChecksum(t Tensor) (sum uint32, err error) {
	const pieceValues = 1 << 16
	var piece []byte
	for first := 0; first < t.Len() && err == nil; first += pieceValues {
		piece, err = t.Slice(first, min(pieceValues, t.Len()-first)).Read(piece)
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), piece)
	}
	return sum, err
}
