// Package analysis compares two sets of rollouts task by task, and groups the failures of one.
//
// Invariants:
//   - Under the rule "platoon", counts and issues are those of Platoon's own analysis.
//   - Results hold summaries. A rollout is read again when its text is wanted.
//   - A model is asked only at an address that the user named, and never decides a count of rollouts or tasks.
package analysis
