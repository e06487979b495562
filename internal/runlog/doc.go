// Package runlog reads run folders, also while they are being written. docs/runs.md describes them.
//
// Invariants:
//   - It only reads, and only regular files inside the folder, apart from the model's tokenizer.
//   - A line counts once it has its newline. One that is damaged or too long is passed over.
//   - A missing log is an empty one.
//   - Nothing is indexed: rollouts.jsonl is ordered by step and is bisected, and a cursor holds all that
//     a later call needs. So memory does not grow with the number of episodes.
package runlog
