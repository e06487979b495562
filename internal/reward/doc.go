// Package reward has the built-in rewards, and the rule by which a row's rewards add up.
//
// Invariants:
//   - NewGrader finds every missing argument, so a Grader cannot fail.
//   - A built-in reward is between 0 and 1 and takes time linear in the reply. It evaluates no arithmetic.
//   - A reward that fails is NaN and has an error. It never passes for a zero.
package reward
