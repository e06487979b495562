// Package templates holds the projects that `lockstep init` writes.
//
// Invariants:
//   - No existing file is overwritten or deleted. If one is in the way, nothing is written.
//   - A template is the same every time, generated data included.
//   - Only gsm8k uses the network, and only when it is given no file.
package templates
