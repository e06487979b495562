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
	"slices"
	"strings"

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
	if j.hasEnvironment() {
		switch file, _, _ := strings.Cut(j.Config.Env.Name, ":"); {
		case !strings.HasSuffix(file, ".py"):
			return d, nil
		case filepath.IsAbs(file):
			return d, d.addFiles("", "", file)
		default:
			return d, d.addFiles("", j.dir, file)
		}
	}
	return d, d.addFiles("", j.dir, "rewards.py", "tools.py", "env.py")
}

// modelDigests covers the model and the teacher, wherever their files lie. The weights must have been fetched,
// unless a service has them.
func (j *Job) modelDigests() (digests, error) {
	d := digests{}
	err := j.addModel(d, "model", j.modelDir, j.loaded)
	if j.teacher != nil {
		err = errors.Join(err, j.addModel(d, "teacher", j.teacher.dir, j.teacher.adapter))
	}
	return d, err
}

func (j *Job) addModel(d digests, role, dir string, adapter *lora.Weights) (err error) {
	if adapter != nil {
		d[role+" adapter"] = adapterDigest(adapter)
	}
	if !j.isRemote() {
		if d[role+" weights"], err = safetensors.ModelDigest(dir); err != nil {
			return err
		}
	}
	return d.addFiles(role+" ", dir, "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
		"special_tokens_map.json", "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja")
}

func adapterDigest(adapter *lora.Weights) string {
	sum := crc32.Checksum(kernels.Bytes(adapter.Values), crc32.MakeTable(crc32.Castagnoli))
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, adapter.Layout.Scale, adapter.Layout.Size, sum)))
}
