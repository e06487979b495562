package driver

/*
#include <stdlib.h>
#include "nccl.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

// NCCLID is what the ranks of one communicator find each other by.
type NCCLID [C.kNcclIdBytes]byte

// NCCL is a loaded library with at most one communicator, whose calls return before they are done: Ready says when
// the next may follow. From Join on, all calls come from one OS thread, since NCCL keeps their state there.
type NCCL struct {
	calls  *C.Nccl
	stream C.Stream
}

// LoadNCCL loads the library at path.
func LoadNCCL(path string) (*NCCL, error) {
	n := &NCCL{calls: (*C.Nccl)(C.calloc(1, C.sizeof_Nccl))}
	if err := n.load(path); err != nil {
		n.Free()
		return nil, err
	}
	return n, nil
}

func (n *NCCL) load(path string) error {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var message [512]C.char
	if C.nccl_load(n.calls, name, &message[0], C.size_t(len(message))) != 0 {
		return errors.New(C.GoString(&message[0]))
	}
	var version C.int
	if err := n.check(C.nccl_version(n.calls, &version)); err != nil {
		return err
	}
	if version < C.kNcclOldestVersion {
		return fmt.Errorf("%s is NCCL %d.%d.%d, which is too old", path, version/10000, version/100%100, version%100)
	}
	return nil
}

// Free releases n, whose communicator must have ended.
func (n *NCCL) Free() { C.free(unsafe.Pointer(n.calls)) }

// NewID makes this process the meeting place of a new communicator.
func (n *NCCL) NewID() (NCCLID, error) {
	var id NCCLID
	err := n.check(C.nccl_new_id(n.calls, (*C.NcclId)(unsafe.Pointer(&id))))
	return id, err
}

// Join starts the communicator on d's card. Its collectives go to d's stream.
func (n *NCCL) Join(d *Device, id NCCLID, rank, size int) error {
	if err := d.check("entering the context", C.driver_enter(d.calls)); err != nil {
		return err
	}
	n.stream = d.calls.stream
	return n.check(C.nccl_join(n.calls, (*C.NcclId)(unsafe.Pointer(&id)), C.int(rank), C.int(size)))
}

// Ready reports whether the last call is done, which for a collective means that it is in the stream.
// Its error may be that of any earlier call.
func (n *NCCL) Ready() (bool, error) {
	state := C.nccl_state(n.calls)
	return state == 0, n.check(state)
}

// Sum adds count float32 values over all ranks, in place.
func (n *NCCL) Sum(values uintptr, count int) error {
	return n.check(C.nccl_sum(n.calls, C.Address(values), C.size_t(count), n.stream))
}

// AllGather puts size bytes from every rank side by side.
func (n *NCCL) AllGather(all, mine uintptr, size int) error {
	return n.check(C.nccl_all_gather(n.calls, C.Address(all), C.Address(mine), C.size_t(size), n.stream))
}

// Broadcast overwrites size bytes with those of rank 0.
func (n *NCCL) Broadcast(data uintptr, size int) error {
	return n.check(C.nccl_broadcast(n.calls, C.Address(data), C.size_t(size), n.stream))
}

// Finalize starts a clean end, which Destroy completes.
func (n *NCCL) Finalize() error { return n.check(C.nccl_finalize(n.calls)) }

// Destroy releases a finalized communicator.
func (n *NCCL) Destroy() error { return n.check(C.nccl_destroy(n.calls)) }

// Abort stops the communicator's kernels and releases it, if there is one.
func (n *NCCL) Abort() error { return n.check(C.nccl_abort(n.calls)) }

func (n *NCCL) check(status C.int) error {
	if status == 0 || status == C.kNcclInProgress {
		return nil
	}
	text := C.GoString(C.nccl_error_name(n.calls, status))
	if detail := C.GoString(C.nccl_last_error(n.calls)); detail != "" {
		text += ": " + detail
	}
	return fmt.Errorf("NCCL: %s", text)
}
