// Package emulator runs the shipped CUDA kernels without a GPU, for tests. It needs a C++ compiler and no
// CUDA toolkit.
//
// It translates each image's PTX to C++, and builds a stand-in for libcuda that runs the translations with
// every access checked. The first failed check sticks, and its message comes back as the driver's error.
// The stand-in finds a translation by the hash of the image that it is handed, so it never runs a stale
// one. docs/emulator.md lists the checks and the settings, and what an emulator cannot show.
package emulator
