package safetensors

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	format "github.com/nlpodyssey/safetensors"

	"lockstep/internal/platform"
)

// Entry is a tensor to be written.
type Entry struct {
	DType DType
	Shape []int
	// Data returns the little-endian elements. Write calls it once, when the tensor's turn has come,
	// and is done with the result before the next call, so only one tensor is in memory at a time.
	Data func() []byte
}

// Write stores the entries by name. The file appears under path only when it is complete.
func Write(path string, entries map[string]Entry) error {
	views := make(map[string]entryView, len(entries))
	for name, entry := range entries {
		views[name] = entryView{entry}
	}
	temporary := path + ".partial-" + rand.Text()
	file, err := os.Create(temporary)
	if err != nil {
		return err
	}
	// Transformers 4 refuses a file that does not say which framework it is for.
	err = format.SerializeToWriter(views, map[string]string{"format": "pt"}, file)
	err = errors.Join(err, file.Sync(), file.Close())
	if err == nil {
		err = platform.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return nil
}

// entryView presents an Entry as a format.View.
type entryView struct{ entry Entry }

func (v entryView) DType() DType { return v.entry.DType }

func (v entryView) Shape() []uint64 {
	shape := make([]uint64, len(v.entry.Shape))
	for i, size := range v.entry.Shape {
		shape[i] = uint64(size)
	}
	return shape
}

func (v entryView) DataLen() uint64 {
	length := v.entry.DType.Size()
	for _, size := range v.entry.Shape {
		length *= uint64(size)
	}
	return length
}

func (v entryView) Data() []byte {
	data := v.entry.Data()
	if uint64(len(data)) != v.DataLen() {
		panic(fmt.Sprintf("safetensors: %d bytes for a %v tensor of shape %v", len(data), v.entry.DType, v.entry.Shape))
	}
	return data
}
