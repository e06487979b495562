package driver

/*
#include <stdlib.h>
#include "driver.h"
*/
import "C"

import "unsafe"

// Module is a loaded image.
type Module struct {
	handle C.Module
	image  unsafe.Pointer // an aligned copy, which a driver that loads lazily may read until Unload
}

// Kernel is an entry point of a module, with the shape of its blocks.
type Kernel struct {
	handle          C.Function
	name            string
	threads, shared int
}

// Grid is the number of blocks along x, y and z.
type Grid [3]int

// Graph is a captured sequence of launches.
type Graph struct{ handle C.Graph }

// Load loads a fatbin.
func (d *Device) Load(image []byte) (Module, error) {
	var handle C.Module
	copied := C.CBytes(image)
	if err := d.check("loading the kernels", C.driver_load_module(d.calls, &handle, copied)); err != nil {
		C.free(copied)
		return Module{}, err
	}
	return Module{handle: handle, image: copied}, nil
}

// Unload releases a module and its kernels.
func (d *Device) Unload(m Module) error {
	defer C.free(m.image)
	return d.check("unloading the kernels", C.driver_unload_module(d.calls, m.handle))
}

// Kernel finds a kernel whose blocks have the given threads and bytes of dynamic shared memory.
func (d *Device) Kernel(m Module, name string, threads, shared int) (Kernel, error) {
	symbol := C.CString(name)
	defer C.free(unsafe.Pointer(symbol))
	var handle C.Function
	err := d.check("finding kernel "+name, C.driver_function(d.calls, &handle, m.handle, symbol, C.int(shared)))
	return Kernel{handle: handle, name: name, threads: threads, shared: shared}, err
}

// Launch enqueues a kernel. params is its one parameter, a struct of size bytes without Go pointers.
func (d *Device) Launch(k Kernel, g Grid, params unsafe.Pointer, size uintptr) error {
	status := C.driver_launch(d.calls, k.handle, C.uint(g[0]), C.uint(g[1]), C.uint(g[2]),
		C.uint(k.threads), C.uint(k.shared), params, C.size_t(size))
	if status == 0 {
		return nil
	}
	return d.check("launching "+k.name, status)
}

// BeginCapture makes the stream record launches instead of running them.
func (d *Device) BeginCapture() error {
	return d.check("starting a graph", C.driver_begin_capture(d.calls))
}

// EndCapture returns the launches since BeginCapture.
func (d *Device) EndCapture() (Graph, error) {
	var handle C.Graph
	err := d.check("finishing a graph", C.driver_end_capture(d.calls, &handle))
	return Graph{handle: handle}, err
}

// LaunchGraph enqueues a graph.
func (d *Device) LaunchGraph(g Graph) error {
	return d.check("launching a graph", C.driver_launch_graph(d.calls, g.handle))
}

// FreeGraph releases a graph, once its enqueued launches have finished.
func (d *Device) FreeGraph(g Graph) error {
	return d.check("freeing a graph", C.driver_free_graph(d.calls, g.handle))
}
