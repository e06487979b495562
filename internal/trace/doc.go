// Package trace reads rollouts for a person in a terminal: Platoon's event files and dumps, and our run folders.
//
// Invariants:
//   - Every kind of input becomes the same [Event] and [Rollout], so nothing downstream knows the kinds.
//   - Files are streamed, and only read. A damaged line is reported and passed over.
//   - Text is kept as it was written. Whatever shows it escapes it.
package trace
