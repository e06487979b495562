package driver

/*
#cgo linux LDFLAGS: -ldl
#include <stdlib.h>
#include "driver.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

const (
	oldestVersion    = 12000 // CUDA 12.0 loads the machine code of every 12.x compiler
	oldestCapability = 8     // the first with bf16 tensor cores and cp.async
	updateAdvice     = "install NVIDIA driver 525 or later"
)

// ErrNoDevice means that the machine has no driver or no card.
var ErrNoDevice = errors.New("no NVIDIA GPU found")

// Device is an open card.
type Device struct {
	Name         string
	Major, Minor int // the compute capability
	Processors   int // streaming multiprocessors
	Version      int // of CUDA that the driver supports: 1000·major + 10·minor

	calls *C.Driver
}

// Open loads the driver library at path and opens a card.
func Open(path string, ordinal int) (*Device, error) {
	d := &Device{calls: (*C.Driver)(C.calloc(1, C.sizeof_Driver))}
	if err := d.open(path, ordinal); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) open(path string, ordinal int) error {
	if err := d.load(path); err != nil {
		return err
	}
	if err := d.find(ordinal); err != nil {
		return err
	}
	if err := d.describe(ordinal); err != nil {
		return err
	}
	if d.Version < oldestVersion {
		return fmt.Errorf("the driver supports CUDA %s, and 12.0 is needed: %s", d.VersionName(), updateAdvice)
	}
	if d.Major < oldestCapability {
		return fmt.Errorf("%s has compute capability %d.%d, and 8.0 is needed: use an A100, an RTX 30 "+
			"or a later card, or the CPU", d.Name, d.Major, d.Minor)
	}
	return d.check("creating a context on "+d.Name, C.driver_start(d.calls))
}

func (d *Device) load(path string) error {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var message [512]C.char
	if C.driver_load(d.calls, name, &message[0], C.size_t(len(message))) != 0 {
		return fmt.Errorf("%w: %s", ErrNoDevice, C.GoString(&message[0]))
	}
	if call := C.driver_missing_call(d.calls); call != nil {
		return fmt.Errorf("%s has no %s: %s", path, C.GoString(call), updateAdvice)
	}
	return nil
}

// Count loads the driver library at path and returns the number of cards.
func Count(path string) (int, error) {
	d := &Device{calls: (*C.Driver)(C.calloc(1, C.sizeof_Driver))}
	defer C.free(unsafe.Pointer(d.calls))
	if err := d.load(path); err != nil {
		return 0, err
	}
	return d.count()
}

// count starts the driver.
func (d *Device) count() (int, error) {
	var count C.int
	status := C.driver_count(d.calls, &count)
	if status == C.kErrorNoDevice || status == C.kErrorStubLibrary || status == 0 && count == 0 {
		return 0, fmt.Errorf("%w: the driver reports no card", ErrNoDevice)
	}
	if err := d.check("starting the driver", status); err != nil {
		return 0, fmt.Errorf("%w; check that nvidia-smi works", err)
	}
	return int(count), nil
}

// find checks that the card exists.
func (d *Device) find(ordinal int) error {
	count, err := d.count()
	if err != nil {
		return err
	}
	if ordinal < 0 || ordinal >= count {
		return fmt.Errorf("there is no GPU %d: choose one from 0 to %d", ordinal, count-1)
	}
	return nil
}

func (d *Device) describe(ordinal int) error {
	var name [256]C.char
	if err := d.check("naming the card", C.driver_select(d.calls, C.int(ordinal), &name[0], C.int(len(name)))); err != nil {
		return err
	}
	var major, minor, processors, version C.int
	err := errors.Join(
		d.check("reading the compute capability", C.driver_attribute(d.calls, C.kAttributeMajor, &major)),
		d.check("reading the compute capability", C.driver_attribute(d.calls, C.kAttributeMinor, &minor)),
		d.check("counting processors", C.driver_attribute(d.calls, C.kAttributeProcessors, &processors)),
		d.check("reading the driver's version", C.driver_version(d.calls, &version)),
	)
	d.Name = C.GoString(&name[0])
	d.Major, d.Minor = int(major), int(minor)
	d.Processors, d.Version = int(processors), int(version)
	return err
}

// VersionName returns Version as people write it.
func (d *Device) VersionName() string {
	return fmt.Sprintf("%d.%d", d.Version/1000, d.Version%1000/10)
}

// Sync waits for the stream.
func (d *Device) Sync() error { return d.check("waiting for the GPU", C.driver_sync(d.calls)) }

// Idle reports whether the stream has finished its work, without waiting.
func (d *Device) Idle() (bool, error) {
	status := C.driver_query(d.calls)
	if status == C.kErrorNotReady {
		return false, nil
	}
	return status == 0, d.check("waiting for the GPU", status)
}

// Close releases the stream and the context. The context may be shared, so free everything else first.
func (d *Device) Close() error {
	err := d.check("releasing the context", C.driver_stop(d.calls))
	C.free(unsafe.Pointer(d.calls))
	d.calls = nil
	return err
}

// check turns the driver's status into an error.
func (d *Device) check(action string, status C.int) error {
	if status == 0 {
		return nil
	}
	advice := ""
	switch status {
	case C.kErrorOutOfMemory:
		advice = "; nvidia-smi shows what else uses the card's memory"
	case C.kErrorUnsupportedPTX:
		advice = "; this card needs NVIDIA driver 575 or later"
	}
	return fmt.Errorf("%s: %s (%d)%s", action, C.GoString(C.driver_error_name(d.calls, status)), status, advice)
}
