// Package python is the plugin for environments that are written in Python: a class with reset and step.
//
// Invariants:
//   - With Options.Static none of the project's code runs, and nothing is installed.
//   - Whatever an instance does, the run goes on. See worker.Seat for what a crash or a hang costs.
//   - No error and no output holds a secret, and nothing that the model reads a credential.
package python
