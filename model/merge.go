package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"lockstep/internal/jsonfile"
	"lockstep/internal/safetensors"
	"lockstep/internal/staging"
	"lockstep/internal/tensorname"
	"lockstep/kernels"
	"lockstep/lora"
)

// Merge writes to dst a bf16 Hugging Face checkpoint of the model in modelDir with the adapter added
// to its weights, and with the model's tokenizer, template and licence. dst must be new or empty.
// Each sum is rounded to bf16, so the result is close to the adapted model but not equal to it.
// A tied head that the adapter changes is saved apart from the embedding.
//
// quantize is what the adapter was trained with, as for [Config.Quantized]. Packed weights are decoded, so the sums
// are with the values that training saw. Only one tensor is held at a time.
func Merge(dst, modelDir, quantize string, w *lora.Weights) (err error) {
	if entries, err := os.ReadDir(dst); len(entries) > 0 || (err != nil && !errors.Is(err, os.ErrNotExist)) {
		return fmt.Errorf("%s already exists and is not an empty folder: choose another place, as nothing is overwritten", dst)
	}
	c, err := ReadConfig(modelDir)
	if err != nil {
		return err
	}
	if c, err = c.Quantized(quantize); err != nil {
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
	if name == tensorname.Head {
		name = tensorname.Embedding
	}
	return u.Source.Read(name, rows, cols, use)
}

// mergeGarbage is how many bytes of tensors are written between collections. Left alone, they would pile up to
// the size of the adapter, which on experts is gigabytes.
const mergeGarbage = 256 << 20

func writeMergedWeights(dir string, c Config, base Source, w *lora.Weights) error {
	var readErr error
	changes, garbage := changesByModule(c.Sites(), w), 0
	entries := map[string]safetensors.Entry{}
	for _, t := range c.storedTensors() {
		entries[t.name] = safetensors.Entry{DType: safetensors.BF16, Shape: t.shape, Data: func() []byte {
			if garbage > mergeGarbage {
				runtime.GC()
				garbage = 0
			}
			values, err := t.read(base)
			if err != nil {
				readErr = cmp.Or(readErr, err)
				values = make([]uint16, t.size()) // the writer cannot be stopped, and its file is dropped
			}
			if change, found := changes[t.name]; found {
				change.addTo(values)
			} else if t.fusion != nil {
				addToExperts(values, *t.fusion, w)
			}
			garbage += 2 * len(values)
			return kernels.Bytes(values)
		}}
	}
	err := safetensors.Write(filepath.Join(dir, safetensors.ModelFile), entries)
	return errors.Join(readErr, err)
}

func (t storedTensor) size() int {
	size := 1
	for _, length := range t.shape {
		size *= length
	}
	return size
}

// writeMergedConfig keeps all settings but the type of the weights, their quantisation and, with untie, the tying.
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
	delete(keys, "quantization_config")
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
