// Package metrics writes a run's append-only logs, metrics.jsonl, rollouts.jsonl and evals.jsonl.
//
// Invariants:
//   - A step's episodes are written before its line of metrics, so a step that has that line is whole.
//   - Every line is standard JSON: a number that is missing or not finite is null.
//   - A logprob is written with the digits that give the same float32 back.
package metrics
