package kerneltest

import (
	"bytes"
	"fmt"
)

func memoryChecks(size Size) []Check {
	var checks []Check
	for _, length := range sized(size, []int{3, 70_001}, []int{80<<20 + 5}) {
		checks = append(checks, newCheck(fmt.Sprint("Upload/", length), func(r *rig) { checkCopies(r, length) }))
	}
	return checks
}

// checkCopies reuses the host slice at once, and overwrites an unaligned part of the first copy.
func checkCopies(r *rig, length int) {
	buffer := r.alloc(length)
	if buffer.Addr%256 != 0 {
		fail("Alloc returned address %#x, which is not aligned to 256 bytes", buffer.Addr)
	}
	host := make([]byte, length)
	for i := range host {
		host[i] = byte(r.rng.Uint32())
	}
	want := bytes.Clone(host)
	copy(want[1:], host[:length/2])
	r.Upload(buffer, host)
	r.Upload(buffer.Slice(1, length-1), host[:length/2])
	clear(host)
	if !bytes.Equal(r.download(buffer), want) {
		fail("the downloaded bytes differ from the uploaded ones")
	}
}
