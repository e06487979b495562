package hub

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFullDiskLeavesNoModel(t *testing.T) {
	m := newMockHub(t)
	partial := m.weightsBlob() + ".incomplete"
	must(t, os.MkdirAll(filepath.Dir(partial), 0o777))
	must(t, os.Symlink("/dev/full", partial))
	_, err := m.resolve(Options{})
	errorSays(t, err, weightsFile, "no space left", "HF_HOME")
	if isFile(m.weightsBlob()) || isFile(filepath.Join(m.cacheDir, "refs", "main")) {
		t.Error("the model is in the cache")
	}
	must(t, os.Remove(partial))
	m.requireModel(weightsFile)
}
