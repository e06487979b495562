// Package packing makes and reads 4-bit weights on the host.
//
// Codes and scales are laid out as kernels.Backend.UploadPacked takes them, whatever order a file has them in.
// Every result has the bits of bitsandbytes on a CPU, on any machine and with any number of threads.
package packing
