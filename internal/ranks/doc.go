// Package ranks says how the processes of one job, its ranks, start and talk. The transports are
// others': MPI and NCCL.
//
// Invariants:
//   - All ranks make the same calls on their Group in the same order, one goroutine at a time.
//   - No call waits for longer than the timeout, and a Group that has failed once stays failed.
//   - A process that no launcher started is alone, and loads no library.
//   - A rank that its launcher counts among several never works alone.
//   - A rank's children do not inherit its launcher's variables or descriptors.
package ranks
