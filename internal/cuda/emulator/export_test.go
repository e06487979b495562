package emulator

import (
	"slices"
	"strings"
	"testing"
)

// UseMutant is Use with one shipped kernel's PTX changed. The other kernels of its image only trap, which
// keeps the build short.
func UseMutant(t *testing.T, kernel string, mutate func(ptx string) string) {
	t.Helper()
	const keyword = ".entry "
	images, err := shippedImages()
	check(t, err)
	index := slices.IndexFunc(images, func(i image) bool { return strings.Contains(i.ptx, keyword+kernel+"(") })
	if index < 0 {
		t.Fatalf("no image has %s", kernel)
	}
	entries := strings.Split(images[index].ptx, keyword)
	for i, entry := range entries[1:] {
		if strings.HasPrefix(entry, kernel+"(") {
			entries[i+1] = mutate(entry)
		} else {
			entries[i+1] = entry[:strings.Index(entry, "{")] + "{ trap; " + entry[strings.LastIndex(entry, "}"):]
		}
	}
	images[index].ptx = strings.Join(entries, keyword)
	useImages(t, images...)
}
