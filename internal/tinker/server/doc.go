// Package server serves the Tinker API from a host's adapters and a store's checkpoints.
//
// Invariants:
//   - Every model, sampler and future belongs to a session, and its id starts with the session's. Each lookup
//     goes through [Server.session], which checks the owner, and to a stranger all ids are unknown.
//   - A model runs its calls in the order of their numbers, each at most once. A call that is at fault is accepted
//     and fails in its turn, so it never leaves a gap. Only a reply of 429 leaves a number unused.
//   - Clients retry 408, 409, 429 and 5xx, so those statuses are never given for a fault that would recur.
//   - All that the server holds has a bound in [Limits], and ends with its session.
//   - One mutex guards all bookkeeping. It is never held while the device or the disk is waited for.
package server
