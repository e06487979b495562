// Package mpi calls Open MPI (4 and 5) or a library with MPICH's ABI, which it loads at run time, so
// that building needs neither. It runs on Linux, with cgo.
//
// Invariants:
//   - A process calls Init at most once, and one locked thread makes every MPI call.
//   - Collectives are non-blocking and polled, in pieces whose counts fit a C int. None waits for
//     longer than the timeout, and after one failure only Abort reaches the library.
//   - The library never holds a pointer into the Go heap.
//   - Signal handlers are as Go installed them, whatever the library did while it started.
package mpi
