// Package platform gives files and child processes on Windows the behaviour that they have on Unix.
//
// Invariants:
//   - A file that this package opens can be renamed or removed while it is open.
//   - A detached process has no terminal, and does not get its Ctrl-C.
package platform
