package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"lockstep/internal/jsonfile"
	"lockstep/internal/safetensors"
	"lockstep/internal/staging"
	"lockstep/kernels"
	"lockstep/lora"
)

// Merge writes to dst a bf16 Hugging Face checkpoint of the model in modelDir with the adapter added
// to its weights, and with the model's tokenizer, template and licence. dst must be new or empty.
// Each sum is rounded to bf16, so the result is close to the adapted model but not equal to it.
// A tied head that the adapter changes is saved apart from the embedding.
func Merge(dst, modelDir string, w *lora.Weights) (err error) {
	if entries, err := os.ReadDir(dst); len(entries) > 0 || (err != nil && !errors.Is(err, os.ErrNotExist)) {
		return fmt.Errorf("%s already exists and is not an empty folder: choose another place, as nothing is overwritten", dst)
	}
	c, err := ReadConfig(modelDir)
	if err != nil {
		return err
	}
	if !w.Layout.Fits(c.Sites()) {
		return fmt.Errorf("the adapter was made for another shape of model than that in %s", modelDir)
	}
	base, err := OpenCheckpoint(modelDir, c, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, base.Close()) }()

	var source Source = base
	untie := c.Tied && w.Layout.AdaptsHead()
	if untie {
		source, c.Tied = untied{base}, false
	}
	return staging.Folder(dst, func(temporary string) error {
		if err := writeMergedConfig(temporary, modelDir, untie); err != nil {
			return err
		}
		if err := copyCompanionFiles(temporary, modelDir); err != nil {
			return err
		}
		return writeMergedWeights(temporary, c, source, w)
	})
}

// untied gives a tied checkpoint a head of its own.
type untied struct{ Source }

func (u untied) Read(name string, rows, cols int, use func(firstRow int, bf16 []byte)) error {
	if name == headTensor {
		name = embeddingTensor
	}
	return u.Source.Read(name, rows, cols, use)
}

func writeMergedWeights(dir string, c Config, base Source, w *lora.Weights) error {
	var readErr error
	entries := map[string]safetensors.Entry{}
	for _, t := range c.storedTensors() {
		rows, cols := 1, t.shape[len(t.shape)-1]
		if len(t.shape) == 2 {
			rows = t.shape[0]
		}
		entries[t.name] = safetensors.Entry{DType: safetensors.BF16, Shape: t.shape, Data: func() []byte {
			values := make([]uint16, rows*cols)
			err := base.Read(t.name, rows, cols, func(firstRow int, bf16 []byte) {
				copy(kernels.Bytes(values[firstRow*cols:]), bf16)
			})
			readErr = errors.Join(readErr, err)
			if a, b := w.Factors(strings.TrimSuffix(t.name, ".weight")); a != nil {
				addLowRank(values, cols, a, b, w.Layout.Scale)
			}
			return kernels.Bytes(values)
		}}
	}
	err := safetensors.Write(filepath.Join(dir, safetensors.ModelFile), entries)
	return errors.Join(readErr, err)
}

// mergeRows bounds the fp32 product, which for a whole head would take gigabytes.
const mergeRows = 1024

// addLowRank adds scale·Bᵀ·A to a bf16 matrix with the given number of columns, rounding each sum once.
func addLowRank(matrix []uint16, cols int, a, b []float32, scale float32) {
	rows, rank := len(matrix)/cols, len(a)/cols
	product := make([]float32, min(rows, mergeRows)*cols)
	for first := 0; first < rows; first += mergeRows {
		count := min(rows-first, mergeRows)
		blas32.Gemm(blas.Trans, blas.NoTrans, 1,
			blas32.General{Rows: rank, Cols: count, Stride: len(b) / rank, Data: b[first:]},
			blas32.General{Rows: rank, Cols: cols, Stride: cols, Data: a},
			0, blas32.General{Rows: count, Cols: cols, Stride: cols, Data: product})
		part := matrix[first*cols:]
		for i, change := range product[:count*cols] {
			part[i] = kernels.ToBF16(kernels.FromBF16(part[i]) + float32(scale*change))
		}
	}
}

// writeMergedConfig keeps all settings but the type of the weights and, with untie, the tying.
func writeMergedConfig(dst, modelDir string, untie bool) error {
	var keys map[string]json.RawMessage
	if err := jsonfile.Read(filepath.Join(modelDir, configFile), &keys); err != nil {
		return err
	}
	for _, key := range []string{"dtype", "torch_dtype"} {
		if keys[key] != nil {
			keys[key] = json.RawMessage(`"bfloat16"`)
		}
	}
	if untie {
		keys["tie_word_embeddings"] = json.RawMessage("false")
	}
	text, err := jsonfile.Encode(keys)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dst, configFile), text, 0o666)
}

// copyCompanionFiles copies contents, not links, since a cached model's files point into the cache.
func copyCompanionFiles(dst, modelDir string) error {
	folder := os.DirFS(modelDir)
	for _, pattern := range []string{
		"generation_config.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt",
		"chat_template.*", "additional_chat_templates/*.jinja", "LICENSE*", "NOTICE*",
	} {
		names, err := fs.Glob(folder, pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := copyCompanionFile(filepath.Join(dst, name), filepath.Join(modelDir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func copyCompanionFile(dst, src string) error {
	if info, err := os.Stat(src); err != nil || !info.Mode().IsRegular() {
		return err
	}
	content, err := os.ReadFile(src)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(dst), 0o777); err != nil {
		return err
	}
	return os.WriteFile(dst, content, 0o666)
}
