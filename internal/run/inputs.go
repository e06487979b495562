package run

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"lockstep/internal/safetensors"
	"lockstep/kernels"
	"lockstep/lora"
)

// digests stands for some of a run's inputs, each under the name that the user knows it by.
type digests map[string]string

// differing returns the names whose digests differ, or that only one side has.
func (d digests) differing(other digests) []string {
	all := digests{}
	maps.Copy(all, d)
	maps.Copy(all, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return d[name] == other[name] })
}

// addFiles adds those of the named files in dir that exist.
func (d digests) addFiles(prefix, dir string, names ...string) error {
	for _, name := range names {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		d[prefix+name] = fmt.Sprintf("%x", sha256.Sum256(text))
	}
	return nil
}

// codeDigests covers the project's own Python.
func (j *Job) codeDigests() (digests, error) {
	d := digests{}
	return d, d.addFiles("", j.dir, "rewards.py", "tools.py", "env.py")
}

// modelDigests covers the model and the teacher, wherever their files lie. The weights must have been fetched.
func (j *Job) modelDigests() (digests, error) {
	d := digests{}
	err := d.addModel("model", j.modelDir, j.loaded)
	if j.teacher != nil {
		err = errors.Join(err, d.addModel("teacher", j.teacher.dir, j.teacher.adapter))
	}
	return d, err
}

func (d digests) addModel(role, dir string, adapter *lora.Weights) (err error) {
	if adapter != nil {
		l := adapter.Layout
		d[role+" adapter"] = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, l.Scale, l.Size, checksum(0, kernels.Bytes(adapter.Values)))))
	}
	if d[role+" weights"], err = weightsDigest(dir); err != nil {
		return err
	}
	return d.addFiles(role+" ", dir, "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
		"special_tokens_map.json", "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja")
}

// weightsDigest is a SHA-256 of each tensor's CRC-32C, which reads every weight at the speed of memory.
func weightsDigest(dir string) (string, error) {
	weights, err := safetensors.OpenModel(dir)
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
func tensorChecksum(t safetensors.Tensor) (sum uint32, err error) {
	const pieceValues = 1 << 16
	var piece []byte
	for first := 0; first < t.Len() && err == nil; first += pieceValues {
		piece, err = t.Slice(first, min(pieceValues, t.Len()-first)).Read(piece)
		sum = checksum(sum, piece)
	}
	return sum, err
}

func checksum(sum uint32, more []byte) uint32 {
	return crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), more)
}
