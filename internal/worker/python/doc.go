// Package python holds the source of the modules that stand in for the rnow package.
//
// Invariants:
//   - They need only the standard library of Python 3.9, and are never written to disk.
//   - A signature is judged, and a schema made, by the same code whether the function was imported or
//     only parsed.
package python
