// Package interpreter runs a model's Python, a cell at a time, in a process that lasts for an episode.
//
// Invariants:
//   - Whatever a cell does (loop, exit, crash, print or write anywhere), it costs that interpreter at most.
//   - The same cells, seed and answers give the same results and the same order of calls, unless the code
//     reads a clock, an id() or the system's randomness, or starts threads or processes.
//   - Results name no folder of this machine's Python or sandbox.
//   - It needs only the standard library of Python 3.9.
package interpreter
