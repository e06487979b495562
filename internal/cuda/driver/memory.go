package driver

// #include "driver.h"
import "C"

import (
	"fmt"
	"unsafe"
)

// Available returns the number of bytes that are free on the card.
func (d *Device) Available() (int, error) {
	var available C.size_t
	err := d.check("reading the free memory", C.driver_available(d.calls, &available))
	return int(available), err
}

// Alloc returns the address of size bytes on the card, aligned to 256.
func (d *Device) Alloc(size int) (uintptr, error) {
	var address C.Address
	status := C.driver_alloc(d.calls, &address, C.size_t(size))
	return uintptr(address), d.check(fmt.Sprintf("allocating %d bytes on %s", size, d.Name), status)
}

// Free releases memory from Alloc. No enqueued work may use it.
func (d *Device) Free(address uintptr) error {
	return d.check("freeing memory", C.driver_free(d.calls, C.Address(address)))
}

// AllocHost returns pinned host memory.
func (d *Device) AllocHost(size int) ([]byte, error) {
	var memory unsafe.Pointer
	if err := d.check("pinning host memory", C.driver_alloc_host(d.calls, &memory, C.size_t(size))); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(memory), size), nil
}

// FreeHost releases memory from AllocHost. No enqueued copy may use it.
func (d *Device) FreeHost(pinned []byte) error {
	return d.check("freeing pinned memory", C.driver_free_host(d.calls, unsafe.Pointer(&pinned[0])))
}

// Upload enqueues a copy to the card. pinned must not change until the next Sync.
func (d *Device) Upload(dst uintptr, pinned []byte) error {
	status := C.driver_upload(d.calls, C.Address(dst), unsafe.Pointer(&pinned[0]), C.size_t(len(pinned)))
	return d.check("copying to the GPU", status)
}

// Download enqueues a copy from the card. pinned is filled after the next Sync.
func (d *Device) Download(pinned []byte, src uintptr) error {
	status := C.driver_download(d.calls, unsafe.Pointer(&pinned[0]), C.Address(src), C.size_t(len(pinned)))
	return d.check("copying from the GPU", status)
}
