// Package numbersearch is the environment number-search: find a hidden number from hints that a guess is too
// low or too high. docs/number-search.md describes it.
//
// Invariants:
//   - Only a right guess is rewarded. Nothing that the model says or finishes with is read.
//   - A step answers one guess, so code learns no more in a step than a single call does.
//   - No task is generated twice, and the held-out tasks are a random share of them all.
package numbersearch
