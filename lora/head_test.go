package lora

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/safetensors"
)

// oddSites are those of the qwen2 fixture, whose vocabulary needs padding.
func oddSites() []Site { return append(fixtureSites("qwen2"), Site{{Name: Head, In: 56, Out: 1031}}) }

func TestTheHeadIsAdaptedOnlyByName(t *testing.T) {
	plain, err := NewLayout(oddSites(), Config{Rank: 3, Alpha: 3})
	noError(t, err)
	all, err := NewLayout(oddSites(), Config{Rank: 3, Alpha: 3, Targets: AllTargets(oddSites())})
	noError(t, err)
	if added := all.Parameters() - plain.Parameters(); plain.AdaptsHead() || !all.AdaptsHead() || added != 3*(56+1031) {
		t.Errorf("by default %v, by name %v, with %d more parameters", plain.AdaptsHead(), all.AdaptsHead(), added)
	}
}

func TestAHeadIsWrittenAsPEFTWroteIt(t *testing.T) {
	original := fixture.LoadHead(t, "qwen2").Adapter
	w, err := Read(original, oddSites())
	noError(t, err)
	dir := filepath.Join(t.TempDir(), "adapter")
	state := &State{Weights: w, Moment1: w.Values, Moment2: w.Values, Steps: 2}
	noError(t, state.Write(dir, "owner/base"))

	want, got := storedEntries(t, original), storedEntries(t, dir)
	if want[headCopy].Data == nil || len(got) != len(want)-1 {
		t.Fatalf("wrote %d of %d tensors, want all but %s", len(got), len(want), headCopy)
	}
	for name, entry := range got {
		if !slices.Equal(want[name].Shape, entry.Shape) || !slices.Equal(want[name].Data(), entry.Data()) {
			t.Errorf("%s changed", name)
		}
	}
	again, err := ReadState(dir, oddSites())
	noError(t, err)
	if !reflect.DeepEqual(again, state) {
		t.Errorf("read back as %+v, from %+v", again.Weights.Layout.Config, w.Layout.Config)
	}
}

func TestTinkersNameForTheHeadIsRead(t *testing.T) {
	dir := fixture.LoadHead(t, "qwen2").Adapter
	want, err := Read(dir, oddSites())
	noError(t, err)
	renamed := map[string]safetensors.Entry{}
	for name, entry := range storedEntries(t, dir) {
		if name != headCopy {
			renamed[strings.Replace(name, Head, "model.unembed_tokens", 1)] = entry
		}
	}
	noError(t, safetensors.Write(filepath.Join(dir, peftWeightsFile), renamed))
	for _, selection := range []map[string]any{
		{"target_modules": []string{"v_proj", "down_proj", "unembed_tokens"}},
		{"target_modules": "all-linear", "exclude_modules": ".*[qkoep]_proj"},
	} {
		fixture.EditJSON(t, filepath.Join(dir, peftConfigFile), selection)
		got, err := Read(dir, oddSites())
		noError(t, err)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%v: read as %+v, want %+v", selection, got.Layout.Config, want.Layout.Config)
		}
	}
}

func TestACopyOfAnotherHeadIsRefused(t *testing.T) {
	dir := fixture.LoadHead(t, "qwen2").Adapter
	entries := storedEntries(t, dir)
	resized := entries[headCopy]
	resized.Shape = []int{56, 1031}
	entries[headCopy] = resized
	noError(t, safetensors.Write(filepath.Join(dir, peftWeightsFile), entries))
	_, err := Read(dir, oddSites())
	errorSays(t, err, "lm_head.base_layer.weight", "[1031 56]")
}
