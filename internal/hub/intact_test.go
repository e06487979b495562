package hub

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWeightsCutInTheCacheAreFetchedAgain(t *testing.T) {
	const header = `{"x":{"dtype":"BF16","shape":[50],"data_offsets":[0,100]}}`
	m := newMockHub(t)
	m.files[weightsFile] = string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + strings.Repeat("w", 100)
	m.requireModel(weightsFile)
	for _, size := range []int{len(m.files[weightsFile]) - 1, 20, 0} {
		must(t, os.Truncate(m.weightsBlob(), int64(size)))
		t.Setenv("HF_HUB_OFFLINE", "1")
		_, err := m.resolve(Options{})
		errorSays(t, err, "not complete in the cache")
		t.Setenv("HF_HUB_OFFLINE", "")
		m.requireModel(weightsFile)
	}
}

func TestASmallFileThatChangedInTheCacheIsRefusedUntilDeleted(t *testing.T) {
	const name = "chat_template.jinja"
	m := newMockHub(t)
	m.files[name] = "{{ a }}{{ b }}"
	m.requireModel(name)
	blob := filepath.Join(m.cacheDir, "blobs", etagOf(name, m.files[name]))
	must(t, os.Truncate(blob, 7)) // which leaves a valid template
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		_, err := m.resolve(Options{})
		errorSays(t, err, name, "damaged or edited", filepath.Base(blob))
	}
	must(t, os.Remove(blob))
	_, err := m.resolve(Options{})
	errorSays(t, err, "not complete in the cache")
	t.Setenv("HF_HUB_OFFLINE", "")
	m.requireModel(name)
}

func TestApprovalComesBeforeTheWeights(t *testing.T) {
	m := newMockHub(t)
	tooLarge := errors.New("too large")
	refuse := Options{Approve: func(string) error { return tooLarge }}
	if _, err := m.resolve(refuse); !errors.Is(err, tooLarge) {
		t.Errorf("got %v", err)
	}
	requireLines(t, m.takeRequests("storage"))

	dir := m.requireModel(weightsFile)
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		for _, name := range []string{modelName, dir} {
			if _, err := Resolve(t.Context(), name, refuse); !errors.Is(err, tooLarge) {
				t.Errorf("%s, offline %q: got %v", name, offline, err)
			}
		}
	}
}
