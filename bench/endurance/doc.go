// Package endurance checks that a run survives kills, a large data file and many steps. It holds only
// tests and benchmarks, for Linux, which drive the lockstep program as a user would.
// docs/benchmarks.md has the commands and the figures.
//
// Invariants:
//   - A seed fixes where each kill is aimed. Where it lands also depends on the machine, so a test passes
//     wherever it lands, and reports where that was.
//   - What is expected of an interrupted run is what an uninterrupted one wrote.
package endurance
