// Package runlogtest writes made-up run folders, for the tests and benchmarks of what reads them.
//
// Invariants:
//   - The same options give the same steps and episodes.
//   - A run is alive, as a real one is, while it holds the lock on its folder.
package runlogtest
